snug_test(strategies SOURCES test_strategies.c problems.c)
snug_test(same_bits SOURCES test_same_bits.c tangle.c)
snug_test(plan_sizes)
snug_test(place LIBRARIES snug_checkpoint_shared core_test_support)

file(GLOB report_parts ${PROJECT_SOURCE_DIR}/hosts/snug/report*.c)
snug_test(report SOURCES test_report.c tangle.c ${report_parts} ${PROJECT_SOURCE_DIR}/hosts/snug/display.c
                         ${PROJECT_SOURCE_DIR}/hosts/snug/json.c ${PROJECT_SOURCE_DIR}/hosts/snug/html.c)
