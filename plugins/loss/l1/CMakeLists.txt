snug_bundled_plugin(SOURCES l1.c ../shared/terms.c ../shared/metrics.c)
