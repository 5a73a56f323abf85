snug_test(routes LIBRARIES kernel_trials)
snug_test(int16 LIBRARIES kernel_trials)
