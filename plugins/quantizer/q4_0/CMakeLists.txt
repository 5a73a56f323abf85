snug_bundled_plugin(SOURCES plugin.c ../shared/quantizer.c)
