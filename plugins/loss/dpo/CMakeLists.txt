snug_bundled_plugin(SOURCES dpo.c ../shared/terms.c ../shared/metrics.c)
