snug_bundled_plugin(SOURCES cross_entropy.c ../shared/terms.c)
