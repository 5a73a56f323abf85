#include "data/shared/classes.h"

#include "data/shared/check.h"
#include "data/shared/fields.h"
#include "data/shared/spelling.h"
#include "data/shared/unicode.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define FRESH_ADVICE "to train on other classes, set data.fresh"

static snug_status add_listed(class_set *set, name_table *list, const char *name)
{
    const int32_t place = list->count;
    int32_t number;
    char spelled[MAX_NAME_BYTES];
    if (!name)
        return refuse_preparation(set->memory->host);
    if (!respell(name, false, spelled))
        return REFUSE(set->memory->host, "a class name is longer than the limit of %d bytes", MAX_NAME_BYTES - 1);
    TRY(names_add(set->memory, list, spelled, (int64_t)strlen(spelled), &number));
    return number == place ? SNUG_OK : REFUSE(set->memory->host, "the class \"%s\" is listed twice", name);
}

/* The option may rename classes, or add some, but not give a known one another number. */
static snug_status check_listed(const class_set *set)
{
    for (int32_t i = 0; i < set->names.count; i++) {
        const int32_t trained = names_find(&set->earlier, names_text(&set->names, i), names_length(&set->names, i));
        if (trained >= 0 && trained != i)
            return REFUSE(set->memory->host,
                          "\"classes\" gives \"%s\" the number %d, but the model was trained with it as %d; leave the "
                          "option out or, " FRESH_ADVICE,
                          names_text(&set->names, i), i, trained);
    }
    return SNUG_OK;
}

snug_status classes_start(ledger *memory, const json_t *saved, class_set *out_set)
{
    const snug_attr *option = snug_attr_get(memory->host->options, "classes");
    json_t *names = json_object_get(saved, "classes");
    const bool takes_saved = names && preparation_binds(saved) && !option->count;
    *out_set = (class_set){.memory = memory};
    out_set->origin = option->count ? "the option \"classes\""
                      : takes_saved ? "the data that the model is trained on"
                                    : NULL;
    for (size_t i = 0; i < json_array_size(names); i++)
        TRY(add_listed(out_set, takes_saved ? &out_set->names : &out_set->earlier,
                       json_string_value(json_array_get(names, i))));
    json_array_clear(names); /* many names take much room as JSON, which classes_json will need again */
    for (int32_t i = 0; i < option->count; i++)
        TRY(add_listed(out_set, &out_set->names, ((const char *const *)option->data)[i]));
    return check_listed(out_set);
}

snug_status classes_mark_name(class_set *set, const char *written, faults *bad, double *out_mark)
{
    char name[MAX_NAME_BYTES];
    if (!respell(written, false, name))
        return fault(bad, "the class name \"%.60s\" is not UTF-8, or is over %d bytes", written, MAX_NAME_BYTES - 1);
    const int64_t length = (int64_t)strlen(name);
    int32_t number = names_find(&set->names, name, length);
    if (number < 0) {
        if (length == 0)
            return fault(bad, "the label is empty");
        if (set->origin)
            return fault(bad, "the class \"%.60s\" is not among the %d in %s", name, set->names.count, set->origin);
        if (set->has_numbers)
            return fault(bad,
                         "the label \"%.60s\" is a word, and others are numbers; if all are names, list them in "
                         "\"classes\"",
                         name);

        if (set->names.count == MAX_CLASSES)
            return REFUSE(bad->host, "%s has more than the limit of %d classes", bad->path, MAX_CLASSES);
        TRY(names_add(set->memory, &set->names, name, length, &number));
    }
    *out_mark = number;
    return SNUG_OK;
}

snug_status classes_mark_number(class_set *set, double number, faults *bad, double *out_mark)
{
    if (classes_are_listed(set)) { /* a name if there is one like it, and else the number of a class */
        char name[32];
        snprintf(name, sizeof name, "%.17g", number);
        bool names_are_words = true;
        for (int32_t i = 0; i < set->names.count && names_are_words; i++)
            names_are_words = !strchr("-0123456789", *names_text(&set->names, i));
        if (!names_are_words || number < 0 || number >= set->names.count || number != (int32_t)number)
            return classes_mark_name(set, name, bad, out_mark);
    } else if (set->names.count) {
        return fault(bad, "the label %g is a number, and others are words; if all are names, list them in \"classes\"",
                     number);
    } else {
        const bool is_class = number >= 0 && number < MAX_CLASSES && number == (int32_t)number;
        set->has_numbers = true;
        set->has_other_numbers |= !is_class && number != USUAL_IGNORE_INDEX;
        set->label_count = snug_max(set->label_count, is_class ? (int64_t)number + 1 : 0);
    }
    *out_mark = number;
    return SNUG_OK;
}

snug_status classes_mark_text(class_set *set, const char *text, faults *bad, double *out_mark)
{
    const size_t digits = strspn(text, "0123456789");
    if (digits == 0 || digits > 9 || text[digits] || names_find(&set->names, text, (int64_t)digits) >= 0)
        return classes_mark_name(set, text, bad, out_mark);
    return classes_mark_number(set, (double)strtol(text, NULL, 10), bad, out_mark);
}

/* A class in common, in whatever case, shows that the new run goes on with the earlier task. Its classes then stay,
 * also those that this data lacks. */
static snug_status join_earlier(class_set *set)
{
    name_table folded = {0};
    char name[MAX_NAME_BYTES];
    int32_t number;
    bool related = false;
    for (int32_t i = 0; i < set->earlier.count; i++)
        if (respell_loosely(names_text(&set->earlier, i), name))
            TRY(names_add(set->memory, &folded, name, (int64_t)strlen(name), &number));
    for (int32_t i = 0; i < set->names.count && folded.count && !related; i++)
        related =
            respell_loosely(names_text(&set->names, i), name) && names_find(&folded, name, (int64_t)strlen(name)) >= 0;
    names_free(set->memory, &folded);
    if (!related)
        names_free(set->memory, &set->earlier);
    for (int32_t i = 0; i < set->earlier.count; i++)
        TRY(names_add(set->memory, &set->names, names_text(&set->earlier, i), names_length(&set->earlier, i), &number));
    return SNUG_OK;
}

/* Earlier classes keep their numbers, and new ones follow in byte order. */
static int compare_numbers(const void *a, const void *b, void *earlier)
{
    const char *first = *(const char *const *)a, *second = *(const char *const *)b;
    const uint32_t numbers[] = {(uint32_t)names_find(earlier, first, (int64_t)strlen(first)),
                                (uint32_t)names_find(earlier, second, (int64_t)strlen(second))};
    return numbers[0] == numbers[1] ? strcmp(first, second) : numbers[0] < numbers[1] ? -1 : 1;
}

static snug_status sort_names(class_set *set, const char *path)
{
    name_table loose = {0};
    for (int32_t i = 0, first; i < set->names.count; i++) {
        char room[MAX_NAME_BYTES];
        const char *name = respell_loosely(set->sorted[i], room) ? room : set->sorted[i];
        TRY(names_add(set->memory, &loose, name, (int64_t)strlen(name), &first));
        if (first != i)
            return REFUSE(set->memory->host,
                          "%s has the labels \"%s\" and \"%s\"; spell them alike or, if they are two classes, list "
                          "all the classes in \"classes\"",
                          path, set->sorted[first], set->sorted[i]);
    }
    names_free(set->memory, &loose);
    qsort_r(set->sorted, (size_t)set->names.count, sizeof *set->sorted, compare_numbers, &set->earlier);
    return SNUG_OK;
}

typedef struct name_list {
    char text[240];
} name_list;

static name_list list_names(const class_set *set)
{
    name_list list = {""};
    size_t used = 0;
    for (int32_t i = 0; i < set->names.count && used < sizeof list.text; i++)
        used += (size_t)snprintf(list.text + used, sizeof list.text - used, "%s\"%s\"", i ? ", " : "", set->sorted[i]);
    if (used >= sizeof list.text)
        memcpy(list.text + sizeof list.text - sizeof "...", "...", sizeof "...");
    make_printable(list.text);
    return list;
}

snug_status classes_finish(class_set *set, const char *path, snug_data_info *out_info)
{
    out_info->label_count = set->has_other_numbers ? 0 : set->label_count;
    if (set->names.count == 0)
        return SNUG_OK;
    if (!set->origin)
        TRY(join_earlier(set));
    const int32_t count = set->names.count;
    if (!(set->sorted = ledger_allocate(set->memory, count * (int64_t)sizeof *set->sorted)) ||
        !(set->numbers = ledger_allocate(set->memory, count * (int64_t)sizeof *set->numbers)))
        return SNUG_OUT_OF_MEMORY;
    for (int32_t i = 0; i < count; i++)
        set->sorted[i] = names_text(&set->names, i);
    if (!set->origin) {
        TRY(sort_names(set, path));
        /* A slip in one label makes a class of its own, which only the user can see. */
        set->memory->host->log(set->memory->host, SNUG_LOG_NOTE, "%s has %d classes: %s", path, count,
                               list_names(set).text);
        set->origin = "the first rows; list them all in \"classes\"";
    }
    for (int32_t i = 0; i < count; i++)
        set->numbers[names_find(&set->names, set->sorted[i], (int64_t)strlen(set->sorted[i]))] = i;
    out_info->class_count = count;
    out_info->class_names = set->sorted;
    return SNUG_OK;
}

double classes_label(const class_set *set, double mark)
{
    return set->numbers ? set->numbers[(int32_t)mark] : mark;
}

json_t *classes_json(const class_set *set)
{
    json_t *array = json_array();
    for (int32_t i = 0; i < set->names.count; i++) {
        if (json_array_append_new(array, json_string(set->sorted[i])) != 0) {
            json_decref(array);
            return NULL;
        }
    }
    return array;
}

snug_status classes_check_field(const class_set *set, const char *path, const snug_field *field)
{
    const int32_t count = set->names.count;
    snug_host *host = set->memory->host;
    if (!field || count == 0)
        return SNUG_OK;
    if (field->range.low < field->range.high && count > field->range.high)
        return REFUSE(host,
                      "%s has %d classes (%s), but the model has outputs for %" PRId64
                      "; give it %d, such as with \"num_classes\"%s",
                      path, count, list_names(set).text, field->range.high, count,
                      set->earlier.count ? ". These include the classes of the weights; " FRESH_ADVICE : "");
    if (snug_dtype_is_float(field->type.dtype) && count > 2)
        return REFUSE(host, "%s has %d classes, but the loss takes \"%s\" as a number; use cross_entropy", path, count,
                      field->name);
    return SNUG_OK;
}
