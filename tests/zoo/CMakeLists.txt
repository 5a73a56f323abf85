snug_test(zoo)
