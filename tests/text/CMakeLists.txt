if(NOT TARGET data_text)
  return()
endif()

# Jinja on its own, as the plugin hides it.
file(GLOB jinja_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/plugins/data/text/jinja/*.c)
add_library(snug_text_support STATIC fixtures.c render.c ${jinja_sources})
target_link_libraries(snug_text_support PUBLIC snug_data_driver snug_data_shared PkgConfig::DATA_UTF8PROC)
add_dependencies(snug_text_support data_text)

snug_test(tokenizers LIBRARIES snug_text_support)
snug_test(jinja LIBRARIES snug_text_support)
snug_test(chats LIBRARIES snug_text_support)
add_dependencies(test_chats snug_plugins snug_command)

# For the scripts that compare with other tools.
add_executable(text_dump dump.c)
target_link_libraries(text_dump PRIVATE snug_text_support)
set_target_properties(text_dump PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
