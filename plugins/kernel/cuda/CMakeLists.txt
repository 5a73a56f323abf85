# The sources that NVRTC compiles, for the emulated plugin too.
if(SNUG_HAS_CUDA)
  file(GLOB headers CONFIGURE_DEPENDS compiled/*.cuh compiled/recipes.h device/*.cuh ../shared/operations.h
       ${PROJECT_SOURCE_DIR}/abi/snug/*.h)
  add_custom_command(OUTPUT sources.c DEPENDS compiled/embed.cmake ${headers}
                     COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DOUTPUT=sources.c
                             -P ${CMAKE_CURRENT_SOURCE_DIR}/compiled/embed.cmake)
  add_library(snug_cuda_sources STATIC ${CMAKE_CURRENT_BINARY_DIR}/sources.c)
endif()

if(NOT SNUG_REAL_CUDA)
  snug_leave_out("the CUDA toolkit")
  return()
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c *.cu ../shared/*.c)
snug_cuda_plugin(SOURCES ${sources}
                 LIBRARIES snug_cuda_sources snug_nvrtc snug_cublaslt $<${SNUG_HAS_CUDNN}:snug_cudnn>)
target_include_directories(kernel_cuda PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(kernel_cuda PRIVATE FUSED_DOMAIN="cuda")
# With warnings as errors, as in CI, no kernel may spill registers on any architecture.
target_compile_options(kernel_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-Xptxas=--warn-on-spills>)
# NVRTC opens its builtins by name alone. It inherits an RPATH, but not a RUNPATH.
target_link_options(kernel_cuda PRIVATE LINKER:--disable-new-dtags)
