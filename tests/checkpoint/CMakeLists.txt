snug_test(strategies SOURCES test_strategies.c problems.c)
snug_test(same_bits SOURCES test_same_bits.c tangle.c)
snug_test(plan_sizes)

# The library exports none of its insides, so this test compiles what it needs.
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)
set(core_parts schedule/place.c schedule/skyline.c base/memory.c base/context.c)
list(TRANSFORM core_parts PREPEND ${PROJECT_SOURCE_DIR}/core/)
snug_test(place SOURCES test_place.c ${core_parts} LIBRARIES Threads::Threads PkgConfig::XXHASH)
target_include_directories(test_place PRIVATE ${PROJECT_SOURCE_DIR}/core)
target_compile_options(test_place PRIVATE $<$<C_COMPILER_ID:GNU>:-Wno-shadow -Wshadow=local>)

file(GLOB report_parts ${PROJECT_SOURCE_DIR}/hosts/snug/report*.c)
snug_test(report SOURCES test_report.c tangle.c ${report_parts} ${PROJECT_SOURCE_DIR}/hosts/snug/display.c
                         ${PROJECT_SOURCE_DIR}/hosts/snug/json.c)
