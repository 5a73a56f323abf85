snug_bundled_plugin(SOURCES muon.c ../shared/adam.c ../shared/layers.c)
