/* What is checked of each kind of plugin. */
#ifndef CHECK_KINDS_H
#define CHECK_KINDS_H

#include "training.h"

enum { MOST_CHECKS = 5 };

typedef struct named_check {
    const char *name;
    void (*run)(void);
} named_check;

typedef struct kind {
    const char *name;
    size_t table_bytes; /* at its first release */
    /* Puts the subject to ordinary use from its start to its end, and gives a hash of all that came out. */
    uint64_t (*exercise)(void);
    named_check checks[MOST_CHECKS]; /* beside those of every kind */
} kind;

/* NULL for one that this release does not know. */
const kind *find_kind(const char *name);

/* What must be sound before anything else of an entry is read. */
void check_entry_head(const snug_entry *entry);
void check_sizes(void);
void check_repeats(void);
void check_leaks(void);

/* policies.c */
uint64_t exercise_policy(void), exercise_checkpoint(void), exercise_model(void), exercise_parallel(void);
void check_loss_gradients(void), check_loss_splits(void), check_optimizer_guards(void), check_precision(void);
void check_scaler(void), check_schedules(void), check_rewrite(void), check_model_chunks(void), check_parallel(void);
void check_optimizer_shards(void), check_adapter(void), check_adapter_chunks(void);
uint64_t exercise_quantizer(void);
void check_quantizer_chunks(void);
uint64_t exercise_rate_schedule(void), exercise_report(void), exercise_trainer(void);
/* updates.c */
void check_optimizer_descent(void), check_optimizer_slots(void), check_optimizer_slices(void);
void check_scaler_overflow(void), check_schedule_rates(void);
/* operators.c */
uint64_t exercise_operators(void), exercise_kernels(void);
void check_shape_rules(void), check_gradient_rules(void), check_kernel_bounds(void), check_kernel_results(void);
/* holdout.c */
uint64_t exercise_holdout(void);
void check_holdout_parts(void);
/* device.c, data.c and comm.c */
uint64_t exercise_device(void), exercise_data(void), exercise_comm(void);
void check_device_memory(void), check_device_threads(void), check_device_offloading(void), check_device_training(void);
void check_data_reads(void), check_comm_exchanges(void), check_comm_deadline(void);
/* generator.c */
uint64_t exercise_generator(void);
void check_greedy_text(void);

#endif
