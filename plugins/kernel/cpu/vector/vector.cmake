# Only lanes/ is compiled for each instruction set. The kernels around it are compiled once, for any CPU.
file(GLOB vector_sources CONFIGURE_DEPENDS vector/*.c fuse/*.c)
list(APPEND vector_sources vector/lanes/baseline.c)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  list(APPEND vector_sources vector/lanes/avx2.c vector/lanes/avx512.c)
  set_source_files_properties(vector/lanes/avx2.c PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma;-mf16c")
  set_source_files_properties(vector/lanes/avx512.c PROPERTIES COMPILE_OPTIONS
                              "-mavx2;-mfma;-mf16c;-mavx512f;-mavx512bw;-mavx512dq;-mavx512vl")
endif()
target_sources(kernel_cpu PRIVATE ${vector_sources})
# Two kernels that compute the same expression must round it alike, so the compiler may fuse nothing on its own.
target_compile_options(kernel_cpu PRIVATE -ffp-contract=off -fno-math-errno)
