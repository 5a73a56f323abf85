snug_test(mistakes SOURCES test_mistakes.c builders.c drivers.c services.c)
snug_test(updates LIBRARIES core_test_support)
