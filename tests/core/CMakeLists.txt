# Plugin files that are wrong, each in one way, and two that are right.
foreach(flaw other_abi no_entry missing_slot second_relu late_a late_b)
  add_library(fixture_${flaw} MODULE fixture_plugin.c)
  target_compile_definitions(fixture_${flaw} PRIVATE FIXTURE="${flaw}" FIXTURE_${flaw})
  target_link_libraries(fixture_${flaw} PRIVATE snug_abi)
  set_target_properties(fixture_${flaw} PROPERTIES PREFIX "" OUTPUT_NAME ${flaw})
  list(APPEND fixtures fixture_${flaw})
endforeach()

add_library(core_test_support STATIC runs.c)
target_link_libraries(core_test_support PUBLIC snug_test_support)
target_compile_definitions(core_test_support PUBLIC FIXTURE_DIR="${CMAKE_CURRENT_BINARY_DIR}")
add_dependencies(core_test_support ${fixtures})

foreach(name manifest loader embedding trainer schedules extension budget swap weights snapshot output stream)
  snug_test(${name} LIBRARIES core_test_support)
endforeach()
snug_test(plan_memory LIBRARIES core_test_support SLOW)
snug_test(allocation_failure LIBRARIES core_test_support SLOW)
snug_test(write_failure LIBRARIES core_test_support)
# It stands in for the C library's write, fsync and rename.
set_target_properties(test_write_failure PROPERTIES ENABLE_EXPORTS ON)
snug_test(save_callback LIBRARIES core_test_support)
snug_test(copy_weights LIBRARIES core_test_support)
