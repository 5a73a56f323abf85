snug_bundled_plugin(SOURCES plugin.c ../shared/autocast.c)
