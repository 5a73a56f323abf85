snug_emulated_test(cuda_regions LIBRARIES cuda_observe)
add_dependencies(test_cuda_regions emulated_kernel_cuda emulated_device_cuda)

# The emulation leaves the sources that it was asked to compile here, and the real NVRTC then compiles some.
set(sources ${CMAKE_CURRENT_BINARY_DIR}/sources)
file(MAKE_DIRECTORY ${sources})
snug_cuda_table(regions region)
snug_cuda_table(regions_on_ampere --part 1/3 region)
set_property(TEST cuda_table_regions APPEND PROPERTY ENVIRONMENT SNUG_EMULATION_SOURCES=${sources})
set_property(TEST cuda_table_regions_on_ampere APPEND PROPERTY ENVIRONMENT SNUG_EMULATION=capability=80)
if(NOT SNUG_SANITIZE)
  snug_test(nvrtc LIBRARIES snug_cuda_headers snug_nvrtc SLOW)
  target_compile_definitions(test_nvrtc PRIVATE SOURCES_DIR="${sources}")
  set_tests_properties(cuda_table_regions PROPERTIES FIXTURES_SETUP compiled_sources)
  set_tests_properties(nvrtc PROPERTIES FIXTURES_REQUIRED compiled_sources)

  add_test(NAME cuda_training_compiled COMMAND test_cuda_training no_budget*)
  set_tests_properties(cuda_training_compiled PROPERTIES TIMEOUT ${SNUG_TEST_SECONDS} LABELS slow
                       ENVIRONMENT "SNUG_PLUGIN_PATH=${SNUG_EMULATED_DIR};SNUG_CUDA_COMPILE_FROM=0")
endif()
