# Finds the CUDA toolkit, cuDNN and NCCL. Without them the plugins that need them are left out.
#
#   SNUG_HAS_CUDA, SNUG_HAS_CUDNN, SNUG_HAS_NCCL   the headers and libraries are there
#   SNUG_REAL_CUDA                                 the plugins for real GPUs are built, and .cu files compile
#   snug_cuda_headers                              all their headers, and SNUG_HAS_CUDNN and SNUG_HAS_NCCL as 0 or 1
#   CUDA::cudart, snug_cublaslt, snug_nvrtc, snug_cudnn, snug_nccl   the real libraries

option(SNUG_CUDA "Build the CUDA plugins if the toolkit is found" ON)
set(SNUG_CUDA_ARCHITECTURES "" CACHE STRING
    "As CMAKE_CUDA_ARCHITECTURES, such as 90-real or native; empty for compute capability 7.5 to 9.0 with PTX")
set(SNUG_CUDA_ROOTS "" CACHE STRING "More folders with include and lib, for the libraries that the toolkit lacks")

# snug_cuda_plugin([SOURCES ...] [LIBRARIES ...]) is snug_bundled_plugin for a plugin that calls the CUDA runtime.
function(snug_cuda_plugin)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  snug_bundled_plugin(SOURCES ${ARG_SOURCES} LIBRARIES ${ARG_LIBRARIES} snug_cuda_headers CUDA::cudart)
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR}/plugins ${CMAKE_CURRENT_SOURCE_DIR})
  string(REPLACE "/" "_" target ${folder})
  # The toolkit is seldom on the linker's path.
  set_target_properties(${target} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endfunction()

set(SNUG_HAS_CUDA 0)
set(SNUG_HAS_CUDNN 0)
set(SNUG_HAS_NCCL 0)
set(SNUG_REAL_CUDA 0)
if(NOT SNUG_CUDA)
  return()
endif()
include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER)
  return()
endif()
enable_language(CXX)
find_package(CUDAToolkit QUIET)
if(NOT CUDAToolkit_FOUND OR CUDAToolkit_VERSION_MAJOR LESS 12 OR CUDAToolkit_VERSION_MAJOR GREATER 13)
  return()
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

add_library(snug_cuda_headers INTERFACE)
target_include_directories(snug_cuda_headers SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS})
include(CheckCSourceCompiles)
# CMake's own idea of the toolkit's folders differs between its versions.
get_filename_component(toolkit ${CUDAToolkit_BIN_DIR} DIRECTORY)
get_filename_component(beside_runtime ${CUDA_cudart_LIBRARY} DIRECTORY)

# Sets SNUG_HAS_<NAME> and makes snug_<name>. Python's wheels have a library under its versioned name alone.
function(snug_find_cuda_library file major requirement)
  string(TOUPPER ${file} NAME)
  string(TOLOWER ${file} name)
  find_path(${NAME}_INCLUDE_DIR ${file}.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ${toolkit} PATHS ${SNUG_CUDA_ROOTS}
            PATH_SUFFIXES include)
  find_library(${NAME}_LIBRARY NAMES ${file} lib${file}.so.${major} NAMES_PER_DIR HINTS ${beside_runtime} ${toolkit}
               PATHS ${SNUG_CUDA_ROOTS} PATH_SUFFIXES lib lib64)
  unset(SNUG_${NAME}_IS_RECENT CACHE) # it may have been upgraded
  if(NOT ${NAME}_INCLUDE_DIR OR NOT ${NAME}_LIBRARY)
    message(STATUS "Doing without ${file}, which was not found: name its folder in SNUG_CUDA_ROOTS")
    return()
  endif()
  set(CMAKE_REQUIRED_INCLUDES ${CUDAToolkit_INCLUDE_DIRS} ${${NAME}_INCLUDE_DIR})
  set(CMAKE_REQUIRED_QUIET ON)
  check_c_source_compiles("#include <${file}.h>
    _Static_assert(${requirement}, \"too old\");
    int main(void) { return 0; }" SNUG_${NAME}_IS_RECENT)
  if(NOT SNUG_${NAME}_IS_RECENT)
    message(STATUS "Doing without the ${name} in ${${NAME}_INCLUDE_DIR}: Snug needs ${requirement}")
    return()
  endif()
  set(SNUG_HAS_${NAME} 1 PARENT_SCOPE)
  add_library(snug_${name} INTERFACE)
  target_link_libraries(snug_${name} INTERFACE ${${NAME}_LIBRARY})
  target_include_directories(snug_cuda_headers SYSTEM INTERFACE ${${NAME}_INCLUDE_DIR})
endfunction()

snug_find_cuda_library(cublasLt ${CUDAToolkit_VERSION_MAJOR} "CUBLAS_VER_MAJOR >= 12")
snug_find_cuda_library(nvrtc ${CUDAToolkit_VERSION_MAJOR} "NVRTC_SUCCESS == 0")
if(NOT SNUG_HAS_CUBLASLT OR NOT SNUG_HAS_NVRTC)
  return()
endif()
set(SNUG_HAS_CUDA 1)
# cuDNN 8 lacks calls that we make. Earlier NCCLs can crash or hang with communicators that do not block.
snug_find_cuda_library(cudnn 9 "CUDNN_MAJOR >= 9")
snug_find_cuda_library(nccl 2 "NCCL_VERSION_CODE >= 22700")
target_compile_definitions(snug_cuda_headers INTERFACE SNUG_HAS_CUDNN=${SNUG_HAS_CUDNN} SNUG_HAS_NCCL=${SNUG_HAS_NCCL})

# The driver cannot share an address space with AddressSanitizer, so such a build has only the emulated plugins.
if(SNUG_SANITIZE)
  return()
endif()
# An nvcc that refuses this machine's C++ compiler must not stop the rest of the build.
if(NOT DEFINED ENV{CUDACXX})
  set(ENV{CUDACXX} ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  message(STATUS "The CUDA toolkit is there, but $ENV{CUDACXX} does not work; see CMAKE_CUDA_HOST_COMPILER")
  return()
endif()
set(SNUG_REAL_CUDA 1)
if(SNUG_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES ${SNUG_CUDA_ARCHITECTURES})
else()
  # Code for 8.0 also runs on 8.6 and 8.9, and later GPUs compile the PTX of 9.0.
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
  if(CUDAToolkit_VERSION_MAJOR EQUAL 12)
    list(PREPEND CMAKE_CUDA_ARCHITECTURES 70-real)
  endif()
endif()
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_STANDARD_REQUIRED ON)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
enable_language(CUDA)
snug_compile_options(CUDA -Xcompiler=-Wall -Xcompiler=-Wextra)
if(SNUG_WERROR)
  snug_compile_options(CUDA --Werror=all-warnings)
endif()
