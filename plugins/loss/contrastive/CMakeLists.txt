snug_bundled_plugin(SOURCES contrastive.c ../shared/terms.c ../shared/metrics.c)
