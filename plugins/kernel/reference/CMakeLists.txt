snug_bundled_plugin(LIBRARIES m)
