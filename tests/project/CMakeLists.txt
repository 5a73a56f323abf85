# Checks of the project as a whole, which no sanitizer adds anything to.
if(NOT SNUG_SANITIZE)
  add_test(NAME layers COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_layers.sh ${PROJECT_SOURCE_DIR})
  add_test(NAME layers_check COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test_check_layers.sh)
  add_test(NAME install COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test_install.sh ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
  set_tests_properties(install PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive)
endif()
