snug_test(strategies SOURCES test_strategies.c problems.c)
