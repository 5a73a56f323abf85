# What the strategies share. `auto` starts from the others' schedules, so their searches live here too.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(snug_checkpoint_shared STATIC ${sources})
target_link_libraries(snug_checkpoint_shared PUBLIC snug_plugin_common)
