if(NOT TARGET model_onnx)
  return()
endif()

add_library(snug_onnx_writer STATIC writer.c)
target_link_libraries(snug_onnx_writer PUBLIC snug_test_support)

snug_test(onnx_nodes LIBRARIES snug_onnx_writer snug_onnx_importer)
snug_test(onnx_files LIBRARIES snug_onnx_writer)
snug_test(onnx_graphs LIBRARIES snug_onnx_writer)
snug_test(onnx_pytorch LIBRARIES snug_onnx_writer)
snug_test(onnx_recurrent LIBRARIES snug_onnx_writer)
snug_test(onnx_splits LIBRARIES snug_onnx_writer)
snug_test(onnx_exports)
