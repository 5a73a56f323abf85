# The layers that the zoo and Hugging Face's families are made of. Each plugin links its own copy of what it calls.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(snug_model_shared STATIC ${sources})
target_link_libraries(snug_model_shared PUBLIC snug_plugin_common)
