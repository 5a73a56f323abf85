# The launch model, and the kernel plugin on top of it. Sanitizers watch the kernels, but would only slow the former.
add_library(snug_cuda_launch STATIC blocks.c fibers.c hopper.c launch.c warps.c)
target_link_libraries(snug_cuda_launch PUBLIC snug_cuda_emulation PRIVATE Threads::Threads)
target_compile_options(snug_cuda_launch PRIVATE -O3 -fno-sanitize=all)
target_compile_options(snug_cuda_launch INTERFACE
                       "$<$<COMPILE_LANGUAGE:CXX>:SHELL:-include ${CMAKE_CURRENT_SOURCE_DIR}/prelude.hpp>"
                       $<$<COMPILE_LANGUAGE:CXX>:-Wno-unknown-pragmas -fno-strict-aliasing -fno-exceptions -O1>)

set(kernels ${PROJECT_SOURCE_DIR}/plugins/kernel)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${kernels}/cuda/*.c ${kernels}/cuda/*.cu ${kernels}/shared/*.c)
snug_emulated_plugin(kernel/cuda SOURCES ${sources} compiled.cpp LIBRARIES snug_cuda_launch snug_cuda_sources)
target_compile_definitions(emulated_kernel_cuda PRIVATE FUSED_DOMAIN="cuda")

snug_emulated_test(cuda_launch SOURCES test_cuda_launch.cpp ${kernels}/shared/layout.c
                   LIBRARIES snug_cuda_launch snug_plugin_common)
target_include_directories(test_cuda_launch PRIVATE ${kernels}/cuda)

# The table of tests/kernels, in parts that can run side by side. ../libraries runs the products and convolutions.
function(snug_cuda_table name)
  add_test(NAME cuda_table_${name} COMMAND test_kernels --device cuda ${ARGN})
  set_tests_properties(cuda_table_${name} PROPERTIES TIMEOUT ${SNUG_TEST_SECONDS} LABELS slow
                       ENVIRONMENT SNUG_PLUGIN_PATH=${SNUG_EMULATED_DIR})
endfunction()
snug_cuda_table(elements movement elementwise update chain block random grid)
snug_cuda_table(sums reduction pooling normalization attention head large)
if(NOT SNUG_SANITIZE)
  snug_cuda_table(cuts cut wide)
endif()
