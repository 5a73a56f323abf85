# Small pieces, so that small cases have several.
target_compile_definitions(emulated_kernel_cuda PRIVATE PIECE_BYTES=32768)

add_library(cuda_observe STATIC observe.c)
target_link_libraries(cuda_observe PUBLIC kernel_trials snug_cuda_emulation)
snug_emulated_test(cuda_libraries LIBRARIES cuda_observe)
add_dependencies(test_cuda_libraries emulated_kernel_cuda emulated_device_cuda)

add_test(NAME cuda_library_table COMMAND test_kernels --device cuda matmul convolution)
add_test(NAME cuda_library_table_without_cudnn COMMAND test_kernels --device cuda --without-cudnn convolution)
set_tests_properties(cuda_library_table cuda_library_table_without_cudnn PROPERTIES
                     TIMEOUT ${SNUG_TEST_SECONDS} LABELS slow ENVIRONMENT SNUG_PLUGIN_PATH=${SNUG_EMULATED_DIR})

# The real cuDNN, with the calls that need a GPU replaced.
if(SNUG_HAS_CUDNN AND NOT SNUG_SANITIZE)
  set(plugin ${PROJECT_SOURCE_DIR}/plugins/kernel/cuda)
  snug_test(cudnn_engines SOURCES test_cudnn_engines.c ${plugin}/libraries/cudnn_engine.c
            LIBRARIES snug_cuda_headers snug_cudnn SLOW)
  target_include_directories(test_cudnn_engines PRIVATE ${plugin})
  target_link_options(test_cudnn_engines PRIVATE
                      LINKER:--wrap=cudnnCreate,--wrap=cudnnDestroy,--wrap=cudnnBackendSetAttribute)
endif()
