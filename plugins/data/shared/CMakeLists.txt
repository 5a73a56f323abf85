# What the data plugins share. Each links its own copy of what it calls.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(snug_data_shared STATIC ${sources})
target_link_libraries(snug_data_shared PUBLIC snug_plugin_common)
