if(NOT SNUG_HAS_CUDA)
  snug_leave_out("the CUDA toolkit")
  return()
endif()

# One library stands in for the runtime, cuBLAS, cuDNN and NCCL. Neither it nor its plugins are ever installed.
set(SNUG_EMULATED_DIR ${PROJECT_BINARY_DIR}/tests/emulated)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS emulation/*.c emulation/*.cpp)
add_library(snug_cuda_emulation SHARED ${sources})
target_include_directories(snug_cuda_emulation PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(snug_cuda_emulation PUBLIC SNUG_EMULATED=1 SNUG_EMULATED_DIR="${SNUG_EMULATED_DIR}")
target_link_libraries(snug_cuda_emulation PUBLIC snug_cuda_headers snug_abi PRIVATE Threads::Threads m)
set_target_properties(snug_cuda_emulation PROPERTIES C_VISIBILITY_PRESET default CXX_VISIBILITY_PRESET default
                                                     LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/lib)
add_custom_target(snug_emulated_plugins)

# snug_emulated_plugin(KIND/NAME [SOURCES ...] [LIBRARIES ...]) makes the target emulated_KIND_NAME from the plugin's
# own C and CUDA files, or from SOURCES. CUDA files are compiled as C++. With SNUG_EMULATED_DIR in SNUG_PLUGIN_PATH,
# it takes the place of the real plugin.
function(snug_emulated_plugin folder)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  string(REPLACE "/" "_" name ${folder})
  set(folder ${PROJECT_SOURCE_DIR}/plugins/${folder})
  if(NOT ARG_SOURCES)
    file(GLOB_RECURSE ARG_SOURCES CONFIGURE_DEPENDS ${folder}/*.c ${folder}/*.cu)
  endif()
  set(cuda_sources ${ARG_SOURCES})
  list(FILTER cuda_sources INCLUDE REGEX "\\.cu$")
  set_source_files_properties(${cuda_sources} PROPERTIES LANGUAGE CXX)
  add_library(emulated_${name} MODULE ${ARG_SOURCES})
  target_include_directories(emulated_${name} PRIVATE ${folder})
  target_link_libraries(emulated_${name} PRIVATE ${ARG_LIBRARIES} snug_cuda_emulation snug_plugin_common)
  set_target_properties(emulated_${name} PROPERTIES PREFIX "" OUTPUT_NAME ${name}
                                                    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/emulated)
  add_dependencies(snug_emulated_plugins emulated_${name})
endfunction()

# snug_emulated_test(NAME ...) is snug_test for a program that runs on the emulated plugins.
function(snug_emulated_test name)
  snug_test(${name} ${ARGN})
  target_link_libraries(test_${name} PRIVATE snug_cuda_emulation)
  set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT SNUG_PLUGIN_PATH=${PROJECT_BINARY_DIR}/tests/emulated)
endfunction()

snug_add_folders(tests/cuda/*)

# What tests/gpu.sh runs.
add_custom_target(snug_gpu_checks)
add_dependencies(snug_gpu_checks snug_command snug_plugins test_kernels test_cuda_training)
if(TARGET test_nccl_gpu)
  add_dependencies(snug_gpu_checks test_nccl_gpu test_nccl_training_gpu)
endif()
