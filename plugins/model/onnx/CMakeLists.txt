find_path(NANOPB_INCLUDE_DIR pb_decode.h PATH_SUFFIXES nanopb)
find_library(NANOPB_LIBRARY protobuf-nanopb)
if(NOT NANOPB_INCLUDE_DIR OR NOT NANOPB_LIBRARY)
  snug_leave_out(libnanopb-dev)
  return()
endif()

# A library of its own, so that the test which keeps docs/onnx.md current can read the operator tables.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
list(REMOVE_ITEM sources ${CMAKE_CURRENT_SOURCE_DIR}/plugin.c)
add_library(snug_onnx_importer STATIC ${sources})
target_include_directories(snug_onnx_importer SYSTEM PUBLIC ${NANOPB_INCLUDE_DIR})
target_link_libraries(snug_onnx_importer PUBLIC ${NANOPB_LIBRARY} snug_plugin_common)

snug_bundled_plugin(SOURCES plugin.c LIBRARIES snug_onnx_importer)
target_link_options(model_onnx PRIVATE LINKER:--exclude-libs,ALL)
