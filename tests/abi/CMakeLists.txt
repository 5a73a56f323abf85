snug_test(layout)
snug_test(util)
snug_test(sizes LIBRARIES core_test_support ${CMAKE_DL_LIBS})

# Built from the frozen headers alone, and run against today's library.
add_library(frozen_plugin MODULE v1/plugin.c)
add_executable(frozen_host v1/host.c)
target_include_directories(frozen_plugin PRIVATE v1)
target_include_directories(frozen_host PRIVATE v1)
target_link_libraries(frozen_host PRIVATE $<LINK_ONLY:snug> m)
add_dependencies(frozen_host frozen_plugin)
add_test(NAME frozen_headers COMMAND frozen_host $<TARGET_FILE:frozen_plugin>)

# The script compiles this itself. The target gives the linters its flags.
add_library(abi_surface OBJECT surface.c)
target_link_libraries(abi_surface PRIVATE snug_abi)
if(NOT SNUG_SANITIZE)
  add_test(NAME abidiff COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test_abidiff.sh ${CMAKE_C_COMPILER} $<TARGET_FILE:snug>)
  set_tests_properties(abidiff PROPERTIES SKIP_RETURN_CODE 77)
endif()
