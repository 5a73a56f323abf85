# Builds with Snug, or on its own against an installed Snug: cmake -S samples -B build -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.21)
project(SnugSamples C)
if(NOT TARGET Snug::snug)
  find_package(Snug REQUIRED)
endif()

function(add_program name source)
  add_executable(sample_${name} ${source})
  target_link_libraries(sample_${name} PRIVATE Snug::snug)
  set_target_properties(sample_${name} PROPERTIES OUTPUT_NAME ${name} CXX_STANDARD 17)
endfunction()

foreach(name train embed own_model memory_pressure)
  add_program(${name} ${name}.c)
endforeach()

find_package(Threads REQUIRED)
add_program(serve serve.c)
target_link_libraries(sample_serve PRIVATE Threads::Threads)

find_package(MPI QUIET COMPONENTS C)
if(MPI_C_FOUND)
  add_program(communicator ranks/communicator.c)
  target_link_libraries(sample_communicator PRIVATE MPI::MPI_C)
endif()

include(CheckLanguage)
check_language(CXX)
if(CMAKE_CXX_COMPILER)
  enable_language(CXX)
  add_program(train_cpp train.cpp)
endif()

foreach(name snake huber lion cheap_remake halving)
  snug_add_plugin(${name} plugins/${name}.c)
endforeach()

# Inside Snug's build, CUDA is enabled already or not at all.
if(PROJECT_IS_TOP_LEVEL)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    enable_language(CUDA)
  endif()
endif()
if(CMAKE_CUDA_COMPILER_LOADED)
  snug_add_plugin(snake_cuda plugins/snake_cuda.cu)
endif()

# Beside the plugins, the manifest's paths hold.
configure_file(plugins/snake.json . COPYONLY)
configure_file(plugins/snake.onnx . COPYONLY)
