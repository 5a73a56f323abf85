/* The report's text and tables. Every name passes through html_text. */
#include "display.h"
#include "html.h"
#include "report.h"

#include <inttypes.h>
#include <stdlib.h>

enum { LARGEST_TENSORS = 20, MOST_ROWS = 500 };

static const char *const category_names[CATEGORIES] = {
    "weights and buffers", "optimizer state",       "data, batches and plans",  "gradients of weights",
    "activations, kept",   "activations, restored", "gradients of activations", "workspace",
};

static void print_code_cell(FILE *out, const char *text)
{
    fputs("<td><code>", out);
    html_text(out, text);
    fputs("</code>", out);
}

static void start_task_row(FILE *out, const report_task *task)
{
    fputs("\n<tr>", out);
    print_code_cell(out, task->name);
    print_code_cell(out, task->op);
}

static void print_summary(FILE *out, const report *page)
{
    fprintf(out, "<p>Batch %" PRId64, page->batch);
    if (page->micro_batch < page->batch)
        fprintf(out, " in micro-batches of %" PRId64 ", of which this page shows one,", page->micro_batch);
    const char *const facts[][2] = {
        {" in ", page->precision}, {" on ", page->device}, {", with the checkpoint strategy ", page->checkpoint}};
    for (size_t i = 0; i < sizeof facts / sizeof *facts; i++) {
        fputs(facts[i][0], out);
        html_text(out, facts[i][1]);
    }
    fprintf(out, ". Times come from the cost model, not from a run.</p>\n<dl><div><dt>Peak memory<dd>%s</div>",
            size_label(page->planned.bytes).text);
    fprintf(out, "<div><dt>Budget<dd>%s</div>", page->budget ? size_label(page->budget).text : "none");
    fprintf(out, "<div><dt>Unconstrained<dd>%s</div>", size_label(page->unconstrained).text);
    fprintf(out, "<div><dt>Extra time<dd>%+.1f%%</div><div><dt>Step<dd>%.*f ms</div></dl>\n",
            100 * page->planned.extra_time, page->milliseconds < 100, page->milliseconds);
}

static void print_categories(FILE *out, const report *page)
{
    const report_step *peak = &page->steps.items[page->peak_step];
    fputs("<table><tr><th>Category<th class=n>At the peak<th class=n>Share<th class=n>Most at any time", out);
    for (int kind = CATEGORIES - 1; kind >= 0; kind--) {
        int64_t most = 0;
        for (int32_t step = 0; step < page->steps.count; step++)
            most = page->steps.items[step].bytes[kind] > most ? page->steps.items[step].bytes[kind] : most;
        if (most > 0)
            fprintf(out, "\n<tr><td><i class=c%d></i>%s<td class=n>%s<td class=n>%.1f%%<td class=n>%s", kind,
                    category_names[kind], size_label(peak->bytes[kind]).text,
                    100 * (double)peak->bytes[kind] / (double)page->planned.bytes, size_label(most).text);
    }
    const int64_t rest = page->planned.bytes - peak->total;
    fprintf(out, "\n<tr><td><i></i>constants, gaps and other plans<td class=n>%s<td class=n>%.1f%%<td></table>\n",
            size_label(rest).text, 100 * (double)rest / (double)page->planned.bytes);
}

static int largest_first(const void *left, const void *right)
{
    const report_tensor *a = left, *b = right;
    return a->bytes != b->bytes ? (a->bytes < b->bytes) - (a->bytes > b->bytes) : a->first - b->first;
}

static void print_largest_tensors(FILE *out, report *page)
{
    fputs("<h2>Largest tensors at the peak</h2>\n<p>The peak comes while <code>", out);
    const report_task *running = &page->tasks.items[page->steps.items[page->peak_step].task];
    html_text(out, running->op);
    fputs("</code> runs for <code>", out);
    html_text(out, running->name);
    fputs("</code>.</p>\n<table><tr><th>Made by<th>Operator<th>First output<th>Category<th class=n>Size", out);
    if (page->tensors.count > 0)
        qsort(page->tensors.items, (size_t)page->tensors.count, sizeof(report_tensor), largest_first);
    for (int32_t i = 0, shown = 0; i < page->tensors.count && shown < LARGEST_TENSORS; i++) {
        const report_tensor *held = &page->tensors.items[i];
        if (held->first > page->peak_step || held->last < page->peak_step)
            continue;
        start_task_row(out, &page->tasks.items[held->task]);
        print_code_cell(out, page->tasks.items[held->task].output);
        fprintf(out, "<td><i class=c%d></i>%s<td class=n>%s", held->category, category_names[held->category],
                size_label(held->bytes).text);
        shown++;
    }
    fputs("</table>\n", out);
}

static int32_t reruns_of(const report_task *task)
{
    return task->runs > 1 ? task->runs - 1 : 0;
}

/* One row for each operator, in the order of their names. */
static void print_reruns_by_operator(FILE *out, const report *page)
{
    const report_task *const first = page->tasks.items, *const end = first + page->tasks.count;
    fputs("<table><tr><th>Operator<th class=n>Extra runs<th class=n>Time", out);
    for (const char *done = "", *op;; done = op) {
        op = NULL;
        for (const report_task *task = first; task < end; task++)
            if (reruns_of(task) && strcmp(task->op, done) > 0 && (!op || strcmp(task->op, op) < 0))
                op = task->op;
        if (!op)
            break;
        int32_t reruns = 0;
        double milliseconds = 0;
        for (const report_task *task = first; task < end; task++)
            if (strcmp(task->op, op) == 0) {
                reruns += reruns_of(task);
                milliseconds += reruns_of(task) * task->milliseconds;
            }
        fputs("\n<tr>", out);
        print_code_cell(out, op);
        fprintf(out, "<td class=n>%d<td class=n>%.2f ms", reruns, milliseconds);
    }
    fputs("</table>\n", out);
}

static void print_recomputed_and_offloaded(FILE *out, const report *page)
{
    const report_task *const first = page->tasks.items, *const end = first + page->tasks.count;
    int32_t recomputed = 0, affected = 0;
    for (const report_task *task = first; task < end; task++) {
        recomputed += reruns_of(task) > 0;
        affected += reruns_of(task) || task->stored_bytes;
    }
    fprintf(out, "<h2>Recomputed and offloaded</h2>\n<p>%d of %d tasks run more than once, and %s is offloaded.</p>\n",
            recomputed, page->tasks.count, page->offloaded ? size_label(page->offloaded).text : "nothing");
    if (recomputed > 0)
        print_reruns_by_operator(out, page);
    if (affected == 0)
        return;
    fprintf(out, "<details><summary>%s %d tasks</summary>", affected > MOST_ROWS ? "The first" : "The",
            affected > MOST_ROWS ? MOST_ROWS : affected);
    fputs("<table><tr><th>Name<th>Operator<th class=n>Extra runs<th class=n>Time<th class=n>Offloaded", out);
    int32_t shown = 0;
    for (const report_task *task = first; task < end && shown < MOST_ROWS; task++) {
        if (!reruns_of(task) && !task->stored_bytes)
            continue;
        start_task_row(out, task);
        fprintf(out, "<td class=n>%d<td class=n>%.2f ms<td class=n>%s", reruns_of(task),
                reruns_of(task) * task->milliseconds, task->stored_bytes ? size_label(task->stored_bytes).text : "");
        shown++;
    }
    fputs("</table></details>\n", out);
}

static void print_weights(FILE *out, const report *page)
{
    static const char *const places[RESIDENCES] = {"on the device", "in the model's files", "in a store"};
    const report_weight *const first = page->weights.items, *const end = first + page->weights.count;
    fputs("<h2>Where the weights live</h2>\n<table><tr><th>Place<th class=n>Tensors<th class=n>Size", out);
    bool fetches = false;
    for (residence place = ON_DEVICE; place < RESIDENCES; place++) {
        int64_t count = 0, bytes = 0;
        for (const report_weight *weight = first; weight < end; weight++) {
            count += weight->residence == place;
            bytes += weight->residence == place ? weight->bytes : 0;
        }
        fetches |= count > 0 && place != ON_DEVICE;
        if (count > 0)
            fprintf(out, "\n<tr><td>%s<td class=n>%" PRId64 "<td class=n>%s", places[place], count,
                    size_label(bytes).text);
    }
    fputs("</table>\n", out);
    if (fetches)
        fputs("<p>Those that are not on the device pass through a buffer there, which the chart counts as weights. A "
              "store is a file in <code>memory.offload_dir</code> or, for a GPU, the host's memory.</p>\n",
              out);
    fputs("<details><summary>Each weight</summary><table><tr><th>Name<th>Trains<th>Place<th class=n>Size", out);
    for (const report_weight *weight = first; weight < end; weight++) {
        fputs("\n<tr>", out);
        print_code_cell(out, weight->name);
        fprintf(out, "<td>%s<td>%s<td class=n>%s", weight->trains ? "yes" : "no", places[weight->residence],
                size_label(weight->bytes).text);
    }
    fputs("</table></details>\n", out);
}

static void print_disks(FILE *out, const step_transfers *step)
{
    if (!step->read_bytes)
        return;
    fprintf(out, "<h2>Time against the disk's speed</h2>\n<p>A step reads %s", size_label(step->read_bytes).text);
    fprintf(out, " and writes %s, and its kernels take %.2f s. Transfers that a cache serves cost little.</p>\n",
            step->written_bytes ? size_label(step->written_bytes).text : "nothing", step->compute_ms / 1e3);
    fputs("<table><tr><th>Disk<th class=n>MB/s<th class=n>Step, if transfers overlap<th class=n>If they do not", out);
    for (const disk_kind *disk = disk_kinds; disk < disk_kinds + DISK_KINDS; disk++)
        fprintf(out, "\n<tr><td>%s<td class=n>%.0f<td class=n>%.2f s<td class=n>%.2f s", disk->name,
                disk->megabytes_a_second, quickest_step_ms(step, disk) / 1e3, slowest_step_ms(step, disk) / 1e3);
    fputs("</table>\n", out);
}

void report_print_page(FILE *out, report *page, const char *title)
{
    html_open(out, "Snug plan", title);
    print_summary(out, page);
    fputs("<h2>Memory over the step</h2>\n", out);
    report_print_memory_chart(out, page);
    print_categories(out, page);
    fputs("<h2>Time against budget</h2>\n<p>The same strategy under other budgets, with no further split of the batch. "
          "The point on the left is the least memory that it reaches.</p>\n",
          out);
    report_print_curve(out, page);
    print_recomputed_and_offloaded(out, page);
    print_weights(out, page);
    print_disks(out, &page->transfers);
    print_largest_tensors(out, page);
    fputs("</html>\n", out);
}
