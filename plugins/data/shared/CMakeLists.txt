# What the data plugins share. Each links its own copy of what it calls.
pkg_check_modules(DATA_JANSSON REQUIRED IMPORTED_TARGET GLOBAL jansson)
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(snug_data_shared STATIC ${sources})
target_link_libraries(snug_data_shared PUBLIC snug_plugin_common PkgConfig::DATA_JANSSON)
