snug_bundled_plugin(SOURCES mse.c ../shared/terms.c ../shared/metrics.c)
