snug_bundled_plugin(SOURCES l1.c ../shared/terms.c)
