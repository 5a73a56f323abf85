file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(snug_test_support STATIC ${sources})
target_include_directories(snug_test_support PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/tests)
target_compile_definitions(snug_test_support PUBLIC
  SNUG_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
  SNUG_BUILD_DIR="${PROJECT_BINARY_DIR}"
  SNUG_PLUGIN_DIR="${SNUG_PLUGIN_DIR}"
  SNUG_COMMAND="${SNUG_BIN_DIR}/snug")
target_link_libraries(snug_test_support PUBLIC snug snug_plugin_common PkgConfig::CMOCKA ${CMAKE_DL_LIBS} m)
