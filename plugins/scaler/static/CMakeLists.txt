snug_bundled_plugin(SOURCES static.c ../shared/scale.c)
