#include "common/weights_fit.h"

#include "common/json_file.h"

#include <ctype.h>
#include <fnmatch.h>
#include <snug/util.h>
#include <stdio.h>

enum { NAME_BYTES = 512, RUN = 2048, NAMES_SHOWN = 6 };

typedef struct review {
    snug_host *host;
    json_t *states;                   /* each name and alias, with the index of its state */
    json_t *modules;                  /* the places that the model has */
    const snug_stored_tensor **taken; /* by state */
} review;

static bool matches(const char *name, const char *const *patterns, int32_t count)
{
    for (int32_t i = 0; i < count; i++)
        if (fnmatch(patterns[i], name, 0) == 0)
            return true;
    return false;
}

static bool is_ignored(const snug_host *host, const snug_stored_tensor *tensor)
{
    /* Masks and tables that a model works out for itself, which older files hold. */
    static const char *const derived[] = {"*attn.bias",    "*attention.bias", "*.masked_bias",        "*.inv_freq",
                                          "*.causal_mask", "*.position_ids",  "*.num_batches_tracked"};
    const snug_attr *given = snug_attr_get(host->options, "ignore_weights");
    return matches(tensor->name, derived, sizeof derived / sizeof *derived) ||
           matches(tensor->name, given->data, given->count);
}

/* What a tensor belongs to: the list of layers, as "h." in "h.0.ln_1.bias", or else its module. */
static const char *place_of(const char *name, char *out)
{
    const char *end = name;
    while (*end && !(isdigit((unsigned char)*end) && (end == name || end[-1] == '.')))
        end++;
    if (!*end)
        end = strrchr(name, '.') ? strrchr(name, '.') : end;
    snprintf(out, NAME_BYTES, "%.*s", (int)(end - name), name);
    return out;
}

static bool add_name(review *r, const snug_state_spec *state, const char *name, int32_t index)
{
    char place[NAME_BYTES];
    const bool is_own = name == state->name;
    if ((is_own || !json_object_get(r->states, name)) &&
        json_object_set_new_nocheck(r->states, name, json_integer(index)))
        return false;
    /* Another task's head may have more tensors than this one's. */
    return (state->flags & SNUG_STATE_FLAG_HEAD) ||
           !json_object_set_nocheck(r->modules, place_of(name, place), json_null());
}

static snug_status read_run(snug_host *host, snug_file *file, const snug_stored_tensor *tensor, int64_t first,
                            int64_t count, double *out)
{
    const int64_t size = snug_dtype_bytes(tensor->type.dtype);
    return host->read_file(host, file, tensor->offset + first * size, out, count * size);
}

static snug_status compare(snug_host *host, const snug_stored_tensor *const pair[2], bool *out_same)
{
    snug_file *files[2] = {NULL, NULL};
    snug_status status = SNUG_OK;
    *out_same = pair[0]->type.dtype && pair[1]->type.dtype && snug_type_same_shape(&pair[0]->type, &pair[1]->type);
    for (int k = 0; k < 2 && !status; k++)
        status = host->open_file(host, pair[k]->path, &files[k], &(int64_t){0});
    const int64_t elements = *out_same ? snug_type_elements(&pair[0]->type) : 0;
    for (int64_t first = 0; first < elements && *out_same && !status; first += RUN) {
        double runs[2][RUN];
        const int64_t count = snug_min(RUN, elements - first);
        for (int k = 0; k < 2 && !status; k++)
            status = read_run(host, files[k], pair[k], first, count, runs[k]);
        for (int64_t i = 0; i < count && !status; i++)
            *out_same &=
                snug_load_real(runs[0], pair[0]->type.dtype, i) == snug_load_real(runs[1], pair[1]->type.dtype, i);
    }
    for (int k = 0; k < 2; k++)
        if (files[k])
            host->close_file(host, files[k]);
    return status;
}

static snug_status take(const review *r, const snug_stored_tensor *tensor, json_int_t state)
{
    const snug_stored_tensor *before = r->taken[state];
    bool same = true;
    r->taken[state] = tensor;
    if (before)
        SNUG_TRY(compare(r->host, (const snug_stored_tensor *const[]){before, tensor}, &same));
    return same ? SNUG_OK
                : r->host->fail(r->host, SNUG_BAD_INPUT,
                                "%s has different values for %s and %s, which are one tied weight in this model. Use a "
                                "model that keeps them apart, as tie_word_embeddings: false does, or list the second "
                                "in model.ignore_weights",
                                tensor->path, before->name, tensor->name);
}

static snug_status review_tensors(const review *r, const snug_weights_listing *listing)
{
    char names[NAMES_SHOWN * NAME_BYTES] = "", place[NAME_BYTES];
    int32_t spare = 0;
    for (const snug_stored_tensor *tensor = listing->tensors; tensor < listing->tensors + listing->tensor_count;
         tensor++) {
        const json_t *state = json_object_get(r->states, tensor->name);
        if (is_ignored(r->host, tensor))
            continue;
        if (state)
            SNUG_TRY(take(r, tensor, json_integer_value(state)));
        else if (json_object_get(r->modules, place_of(tensor->name, place)) && spare++ < NAMES_SHOWN)
            snprintf(names + strlen(names), NAME_BYTES, "%s%s", *names ? ", " : "", tensor->name);
    }
    return spare ? r->host->fail(r->host, SNUG_BAD_INPUT,
                                 "%s is for a deeper model, or one with other layers: this one has no place for %d of "
                                 "its tensors: %s%s. Give the model's options the file's architecture, or list "
                                 "patterns of the tensors to drop in model.ignore_weights",
                                 listing->tensors->path, spare, names, spare > NAMES_SHOWN ? ", ..." : "")
                 : SNUG_OK;
}

snug_status check_weights_fit(snug_host *host, const snug_weights_listing *listing)
{
    json_auto_t *states = json_object(), *modules = json_object();
    review r = {host, states, modules, host->allocate(host, (listing->state_count + 1) * (int64_t)sizeof *r.taken)};
    bool well = states && modules && r.taken;
    for (int32_t i = 0; i < listing->state_count && well; i++) {
        const snug_state_spec *state = listing->states[i];
        well = add_name(&r, state, state->name, i);
        for (const char *const *alias = state->aliases; well && *alias; alias++)
            well = add_name(&r, state, *alias, i);
    }
    const snug_status status = well ? review_tensors(&r, listing)
                                    : host->fail(host, SNUG_OUT_OF_MEMORY, "out of memory for the weights' names");
    if (r.taken)
        host->release(host, r.taken);
    return status;
}
