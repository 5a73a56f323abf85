/* Labels, which are all numbers or all class names. Names are numbered in byte order unless they are listed. */
#ifndef DATA_CLASSES_H
#define DATA_CLASSES_H

#include "data/shared/faults.h"
#include "data/shared/names.h"
#include "data/shared/preparation.h"

/* The preparation carries the classes to later data. */
#define CLASSES_OPTION                                                   \
    SNUG_OPTION("classes", STRINGS, NULL, .flags = SNUG_OPTION_PER_FILE, \
                .help = "the class names, in the order of the outputs")
#define MAX_CLASSES 1000000

typedef struct class_set {
    ledger *memory;
    name_table names;                    /* in order of arrival */
    const char *origin;                  /* for messages: what fixed the set, or NULL while it may grow */
    name_table earlier;                  /* of the weights that a new run starts from, by class number */
    bool has_numbers, has_other_numbers; /* the second: some cannot be class numbers */
    int64_t label_count;
    const char **sorted; /* by class number, once finished */
    int32_t *numbers;    /* by order of arrival, once finished */
} class_set;

/* Takes the classes from the option, or else from `saved`, which may be NULL. A new run may add to those, or have
 * none in common with them. It empties the list in `saved`. */
snug_status classes_start(ledger *memory, const json_t *saved, class_set *out_set);
/* These give a mark, which classes_label turns into the label when the set is finished. */
snug_status classes_mark_name(class_set *set, const char *written, faults *bad, double *out_mark);
/* Digits alone are a class number, unless the set lists names. */
snug_status classes_mark_text(class_set *set, const char *text, faults *bad, double *out_mark);
snug_status classes_mark_number(class_set *set, double number, faults *bad, double *out_mark);

snug_status classes_finish(class_set *set, const char *path, snug_data_info *out_info);
double classes_label(const class_set *set, double mark);
/* For the preparation's key "classes". */
json_t *classes_json(const class_set *set);
/* Refuses a label field that cannot tell all the classes apart. `field` may be NULL. */
snug_status classes_check_field(const class_set *set, const char *path, const snug_field *field);

static inline bool classes_are_listed(const class_set *set)
{
    return set->origin && set->names.count;
}

#endif
