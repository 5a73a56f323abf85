snug_bundled_plugin(SOURCES dice.c ../shared/terms.c ../shared/metrics.c ../shared/classes.c)
