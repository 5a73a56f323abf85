# step_time.py compiles its own copy, so that it also serves a build with no tests.
add_executable(bench_peak peak.c ${PROJECT_SOURCE_DIR}/plugins/kernel/cpu/dnn/amx_permission.c)
target_include_directories(bench_peak PRIVATE ${PROJECT_SOURCE_DIR}/plugins)

if(SNUG_REAL_CUDA AND TARGET CUDA::cupti)
  add_library(bench_kernel_trace MODULE kernel_trace.c)
  target_link_libraries(bench_kernel_trace PRIVATE CUDA::cupti)
  set_target_properties(bench_kernel_trace PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/lib)
endif()

add_library(bench_drop_pages MODULE drop_pages.c)
set_target_properties(bench_drop_pages PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/lib)
