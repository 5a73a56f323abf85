enable_language(CXX)

snug_test(in_code LIBRARIES core_test_support Threads::Threads)

add_custom_command(OUTPUT de_DE/LC_NUMERIC COMMAND localedef -i de_DE -f ISO-8859-1 ${CMAKE_CURRENT_BINARY_DIR}/de_DE)
snug_test(good_guest SOURCES test_good_guest.c de_DE/LC_NUMERIC LIBRARIES core_test_support Threads::Threads)
target_compile_definitions(test_good_guest PRIVATE LOCALE_DIR="${CMAKE_CURRENT_BINARY_DIR}")

snug_test(wrapper SOURCES test_wrapper.cpp LIBRARIES Threads::Threads)
set_target_properties(test_wrapper PROPERTIES CXX_STANDARD 17 CXX_EXTENSIONS OFF)
target_compile_options(test_wrapper PRIVATE -O1 -Wconversion)

if(TARGET snake AND TARGET model_onnx)
  snug_test(sample_plugins LIBRARIES core_test_support)
  target_compile_definitions(test_sample_plugins PRIVATE SAMPLES_DIR="${PROJECT_BINARY_DIR}/samples")
  add_dependencies(test_sample_plugins snake huber lion cheap_remake halving)
endif()

if(TARGET sample_serve)
  add_test(NAME sample_serve COMMAND sample_serve)
  set_tests_properties(sample_serve PROPERTIES TIMEOUT ${SNUG_TEST_SECONDS} PASS_REGULAR_EXPRESSION
    "step 0: [1-7][0-9]% right.*step 600: (9[0-9]|100)% right\n$")
endif()
