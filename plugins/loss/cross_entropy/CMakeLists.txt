snug_bundled_plugin(SOURCES cross_entropy.c ../shared/terms.c ../shared/metrics.c ../shared/weights.c
                            ../shared/classes.c)
