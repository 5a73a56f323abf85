#include "record.h"

#include "data/shared/check.h"
#include "data/shared/preparation.h"

static const char *const rule_names[RULE_COUNT] = {"none", "content", "last", "seed"};

#define FORMAT "{ss sf sI sI sI sI so so so sI}"

static snug_status parse_list(ledger *memory, const json_t *array, buffer *out)
{
    for (size_t i = 0; i < json_array_size(array); i++)
        TRY(buffer_append(memory, out, &(int64_t){json_integer_value(json_array_get(array, i))}, sizeof(int64_t)));
    return SNUG_OK;
}

snug_status record_parse(ledger *memory, const char *text, record *out_record)
{
    json_auto_t *root = json_loads(text, 0, NULL);
    json_t *cuts, *witnesses, *earlier;
    json_int_t oversampling, samples, name, digest, seed;
    const char *rule_name;
    double share;
    rule found = RULE_COUNT;
    if (json_unpack(root, FORMAT, "rule", &rule_name, "share", &share, "samples", &samples, "name", &name, "digest",
                    &digest, "seed", &seed, "cuts", &cuts, "witnesses", &witnesses, "earlier", &earlier, "oversampling",
                    &oversampling) == 0)
        for (found = RULE_NONE; found < RULE_COUNT && strcmp(rule_names[found], rule_name) != 0;)
            found++;
    if (found == RULE_COUNT || json_array_size(witnesses) > MAX_WITNESSES || json_array_size(earlier) > MAX_WITNESSES)
        return REFUSE(memory->host, "the weights' record of held-out samples is damaged, or is that of a later Snug");
    *out_record = (record){found, share, samples, name, digest, .seed = seed, .oversampling = oversampling};
    TRY(parse_list(memory, earlier, &out_record->earlier));
    TRY(parse_list(memory, cuts, &out_record->cuts));
    return parse_list(memory, witnesses, &out_record->witnesses);
}

static json_t *format_list(const buffer *list)
{
    json_t *array = json_array();
    for (int64_t i = 0; i < BUFFER_COUNT(*list, int64_t); i++) {
        if (json_array_append_new(array, json_integer(((const int64_t *)list->data)[i])) != 0) {
            json_decref(array);
            return NULL;
        }
    }
    return array;
}

snug_status record_format(ledger *memory, const record *given, const char **out_text)
{
    json_t *root =
        json_pack(FORMAT, "rule", rule_names[given->rule], "share", given->share, "samples", (json_int_t)given->samples,
                  "name", (json_int_t)given->name, "digest", (json_int_t)given->digest, "seed", (json_int_t)given->seed,
                  "cuts", format_list(&given->cuts), "witnesses", format_list(&given->witnesses), "earlier",
                  format_list(&given->earlier), "oversampling", (json_int_t)given->oversampling);
    if (json_object_set_new(root, "class_counts", format_list(&given->class_counts)) != 0) {
        json_decref(root);
        root = NULL;
    }
    return json_to_text(memory, root, out_text);
}

void record_free(ledger *memory, record *given)
{
    buffer_free(memory, &given->cuts);
    buffer_free(memory, &given->witnesses);
    buffer_free(memory, &given->earlier);
    buffer_free(memory, &given->class_counts);
}
