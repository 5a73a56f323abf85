snug_test(fusion LIBRARIES kernel_trials)
