snug_bundled_plugin(SOURCES plugin.c ../shared/adam.c)
