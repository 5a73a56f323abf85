# Helpers that several plugins share. Each plugin links its own copy of what it calls.
pkg_check_modules(COMMON_JANSSON REQUIRED IMPORTED_TARGET GLOBAL jansson)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(snug_plugin_common STATIC ${sources})
target_include_directories(snug_plugin_common PUBLIC ${PROJECT_SOURCE_DIR}/plugins)
target_link_libraries(snug_plugin_common PUBLIC snug_abi m PkgConfig::COMMON_JANSSON Threads::Threads)
# A square root that may set errno would keep the loop that draws first values from being vectorised.
set_source_files_properties(initializer.c PROPERTIES COMPILE_OPTIONS "-fno-math-errno;-ftree-vectorize")
set_source_files_properties(ggml_blocks.c PROPERTIES COMPILE_OPTIONS "-ffp-contract=off;-ftree-vectorize")
