# Helpers that several plugins share. They use abi/ alone, and each plugin links its own copy of what it calls.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(snug_plugin_common STATIC ${sources})
target_include_directories(snug_plugin_common PUBLIC ${PROJECT_SOURCE_DIR}/plugins)
target_link_libraries(snug_plugin_common PUBLIC snug_abi Threads::Threads m)
