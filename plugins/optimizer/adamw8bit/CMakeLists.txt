snug_bundled_plugin(SOURCES adamw8bit.c ../shared/adam.c ../shared/layers.c)
