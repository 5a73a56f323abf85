snug_bundled_plugin(SOURCES dynamic.c ../shared/scale.c)
