snug_bundled_plugin()
# A square root that may set errno would keep the loop that draws first values from being vectorised.
set_source_files_properties(initializer.c PROPERTIES COMPILE_OPTIONS "-fno-math-errno;-ftree-vectorize")
