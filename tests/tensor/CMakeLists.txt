add_library(snug_tensor_outcome STATIC outcome.c)
target_link_libraries(snug_tensor_outcome PUBLIC core_test_support snug_probe)
target_include_directories(snug_tensor_outcome PUBLIC ..)

foreach(name tensor_models tensor_layers tensor_random large_heads)
  snug_test(${name} LIBRARIES snug_tensor_outcome)
endforeach()
target_compile_definitions(test_tensor_models PRIVATE HAS_ONNX=$<TARGET_EXISTS:model_onnx>)
