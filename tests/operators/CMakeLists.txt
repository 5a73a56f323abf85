add_library(snug_probe STATIC probe.c)
target_include_directories(snug_probe PUBLIC .)
target_link_libraries(snug_probe PUBLIC snug_test_support snug_plugin_common)

foreach(name shape_rules views gradient_edges)
  snug_test(${name} LIBRARIES snug_probe)
endforeach()

# The test fails when docs/operators.md is stale, and the target update_operator_docs mends it.
add_executable(operator_docs operator_docs.c)
target_link_libraries(operator_docs PRIVATE snug_test_support ${CMAKE_DL_LIBS})
add_dependencies(operator_docs operator_standard)
set(arguments $<TARGET_FILE:operator_standard> ${PROJECT_SOURCE_DIR}/docs/operators.md)
add_test(NAME operator_docs COMMAND operator_docs ${arguments})
add_custom_target(update_operator_docs COMMAND operator_docs ${arguments} --write)
