#include "frame.h"

#include "data/shared/check.h"
#include "steps.h"
#include "vocabulary.h"

enum { MAX_TOKEN_TYPE = 15 };

static int32_t read_id(json_file *file, const json_t *number)
{
    const double id = json_is_number(number) ? json_number_value(number) : -1;
    if (id >= 0 && id <= MAX_TOKEN_ID)
        return (int32_t)id;
    json_refuse(file, "post_processor", "gives a token no id from 0 to %d", MAX_TOKEN_ID);
    return 0;
}

static void add(json_file *file, frame *self, int32_t id, const json_t *item)
{
    if (self->count == MAX_FRAME_ITEMS)
        json_refuse(file, "post_processor", "adds more tokens than the limit of %d", MAX_FRAME_ITEMS);
    else
        self->items[self->count++] =
            (frame_item){id, (int32_t)json_read_count(file, item, "type_id", 0, 0, MAX_TOKEN_TYPE)};
}

static void read_template(json_file *file, const json_t *step, bool is_pair, frame *out)
{
    const json_t *items = json_member(step, is_pair ? "pair" : "single");
    int32_t uses[2] = {0};
    out->count = 0;
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *text = json_member(json_array_get(items, i), "Sequence");
        const json_t *item = text ? text : json_member(json_array_get(items, i), "SpecialToken");
        const char *name = json_read_text(file, item, "id", "");
        const json_t *ids = json_member(json_member(json_member(step, "special_tokens"), name), "ids");
        if (text) {
            uses[strcmp(name, "A") != 0]++;
            add(file, out, strcmp(name, "A") == 0 ? FIRST_TEXT : SECOND_TEXT, item);
        } else if (!ids) {
            json_refuse(file, "special_tokens", "lacks \"%s\"", name);
        }
        for (size_t k = 0; !text && k < json_array_size(ids); k++)
            add(file, out, read_id(file, json_array_get(ids, k)), item);
    }
    if (uses[0] != 1 || uses[1] != is_pair)
        json_refuse(file, is_pair ? "pair" : "single", "must hold each text once");
}

static void read_bert(json_file *file, const json_t *step, frame *single, frame *pair)
{
    const int32_t cls = read_id(file, json_array_get(json_member(step, "cls"), 1));
    const int32_t sep = read_id(file, json_array_get(json_member(step, "sep"), 1));
    *single = (frame){{{cls, 0}, {FIRST_TEXT, 0}, {sep, 0}}, 3};
    if (step_is(step, "BertProcessing"))
        *pair = (frame){{{cls, 0}, {FIRST_TEXT, 0}, {sep, 0}, {SECOND_TEXT, 1}, {sep, 1}}, 5};
    else
        *pair = (frame){{{cls, 0}, {FIRST_TEXT, 0}, {sep, 0}, {sep, 0}, {SECOND_TEXT, 0}, {sep, 0}}, 6};
}

snug_status frames_read(json_file *file, frame *out_single, frame *out_pair)
{
    step_list steps;
    bool is_framed = false;
    *out_single = (frame){{{FIRST_TEXT, 0}}, 1};
    *out_pair = (frame){{{FIRST_TEXT, 0}, {SECOND_TEXT, 1}}, 2};
    TRY(list_steps(file, "post_processor", "processors", &steps));
    for (int32_t i = 0; i < steps.count; i++) {
        const json_t *step = steps.items[i];
        if (step_is(step, "ByteLevel")) /* it changes only offsets */
            continue;
        if (!is_framed && step_is(step, "TemplateProcessing")) {
            read_template(file, step, false, out_single);
            read_template(file, step, true, out_pair);
        } else if (!is_framed && (step_is(step, "BertProcessing") || step_is(step, "RobertaProcessing"))) {
            read_bert(file, step, out_single, out_pair);
        } else {
            return refuse_step(file, "post_processor", step);
        }
        is_framed = true;
    }
    return file->status;
}

int32_t frame_opening(const frame *self)
{
    int32_t count = 0;
    while (self->items[count].id >= 0)
        count++;
    return count;
}
