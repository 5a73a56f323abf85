snug_test(routes LIBRARIES kernel_trials)
