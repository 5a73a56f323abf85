find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.h)
find_library(DNNL_LIBRARY dnnl)
if(NOT DNNL_INCLUDE_DIR OR NOT DNNL_LIBRARY)
  snug_leave_out("libdnnl-dev")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.c dnn/*.c)
snug_bundled_plugin(SOURCES ${sources} LIBRARIES ${DNNL_LIBRARY})
target_include_directories(kernel_cpu PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(kernel_cpu SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})

include(vector/vector.cmake OPTIONAL)
