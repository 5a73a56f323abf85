# Only the folders named lanes are compiled for each instruction set. The rest is compiled once, for any CPU.
file(GLOB sources CONFIGURE_DEPENDS *.c */*.c */lanes/baseline.c ../shared/*.c)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  file(GLOB avx2_sources CONFIGURE_DEPENDS */lanes/avx2*.c)
  file(GLOB avx512_sources CONFIGURE_DEPENDS */lanes/avx512*.c)
  set_source_files_properties(${avx2_sources} PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma;-mf16c")
  set_source_files_properties(${avx512_sources} PROPERTIES COMPILE_OPTIONS
                              "-mavx2;-mfma;-mf16c;-mavx512f;-mavx512bw;-mavx512dq;-mavx512vl")
  list(APPEND sources ${avx2_sources} ${avx512_sources})
endif()

# UBSan's checks of each pointer make unrolled loops eight times as slow to compile. ASan still checks each access.
if(SNUG_SANITIZE)
  file(GLOB unrolled_sources */lanes/*.c)
  set_property(SOURCE ${unrolled_sources} APPEND PROPERTY COMPILE_OPTIONS
               -fno-sanitize=null,alignment,pointer-overflow,object-size)
endif()

snug_bundled_plugin(SOURCES ${sources})
target_include_directories(kernel_cpu PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(kernel_cpu PRIVATE FUSED_DOMAIN="cpu")
# Two kernels that compute the same expression must round it alike, so the compiler may fuse nothing on its own.
target_compile_options(kernel_cpu PRIVATE -ffp-contract=off -fno-math-errno)
# On arm64, GCC would move loads ahead of the microkernels' arithmetic until the sums no longer fit in registers.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64" AND CMAKE_C_COMPILER_ID STREQUAL GNU)
  target_compile_options(kernel_cpu PRIVATE -fno-schedule-insns)
endif()
