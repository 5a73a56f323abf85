snug_bundled_plugin()
