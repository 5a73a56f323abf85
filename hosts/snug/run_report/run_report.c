#include "run_report.h"

#include "../html.h"
#include "../scores.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#define REFUSE(page, status, ...) (snprintf((page)->error, sizeof(page)->error, __VA_ARGS__), status)

static void print_metrics(FILE *out, snug_attrs eval)
{
    fprintf(out, "<h2>Evaluation</h2>\n<p>Of the saved weights, on %" PRId64 " samples.</p>\n<dl>",
            snug_attr_int(eval, "samples"));
    for (const snug_attr *field = eval.items; field < eval.items + eval.count; field++) {
        if (field->type != SNUG_ATTR_FLOAT || isnan(field->real))
            continue;
        fputs("<div><dt>", out);
        html_text(out, field->name);
        fprintf(out, "<dd>%.4g</div>", field->real);
    }
    fputs("</dl>\n", out);
}

static void print_classes(FILE *out, snug_attrs eval)
{
    const bool has_iou = snug_attr_get(eval, "iou")->type;
    fprintf(out, "<table><tr><th>Class<th class=n>%s<th class=n>Precision<th class=n>Recall<th class=n>F1%s",
            has_iou ? "Pixels" : "Samples", has_iou ? "<th class=n>IoU" : "");
    for (int32_t i = 0; i < scores_class_count(eval); i++) {
        const snug_attrs class = scores_of_class(eval, i);
        if (class.count == 0)
            continue;
        fputs("\n<tr><td>", out);
        html_text(out, snug_attr_string(class, "name"));
        fprintf(out, "<td class=n>%" PRId64, snug_attr_int(class, "samples"));
        for (const snug_attr *field = class.items; field < class.items + class.count; field++)
            if (field->type == SNUG_ATTR_FLOAT)
                fprintf(out, "<td class=n>%.3f", field->real);
    }
    fputs("</table>\n", out);
}

static void print_confusion(FILE *out, snug_attrs eval)
{
    const int32_t classes = scores_class_count(eval);
    fputs("<h2>Confusion matrix</h2>\n<p>A row for each true class, shaded by the share that each predicted class "
          "gets.</p>\n<div class=wide><table class=matrix><tr><th>",
          out);
    for (int32_t column = 0; column < classes; column++) {
        if (scores_of_class(eval, column).count == 0)
            continue;
        fputs("<th class=n>", out);
        html_text(out, snug_attr_string(scores_of_class(eval, column), "name"));
    }
    for (int32_t row = 0; row < classes; row++) {
        const snug_attrs class = scores_of_class(eval, row);
        const double *predicted = snug_attr_get(class, "predicted")->data,
                     samples = (double)snug_attr_int(class, "samples");
        if (!predicted)
            continue;
        fputs("\n<tr><th>", out);
        html_text(out, snug_attr_string(class, "name"));
        for (int32_t column = 0; column < classes; column++)
            if (scores_of_class(eval, column).count)
                fprintf(out, "<td class=n style='background:rgba(%s,%.2f)'>%.0f",
                        row == column ? "59,125,216" : "217,86,107", 0.7 * predicted[column] / fmax(samples, 1),
                        predicted[column]);
    }
    fputs("</table></div>\n", out);
}

bool run_report_hear(run_report *page, const char *event, snug_attrs fields)
{
    if (strcmp(event, "path") == 0 && strcmp(snug_attr_string(fields, "key"), "output.dir") == 0)
        snprintf(page->dir, sizeof page->dir, "%s", snug_attr_string(fields, "path"));
    if (!page->body || strcmp(event, "log") == 0)
        return false;
    if (strcmp(event, "error") == 0)
        snprintf(page->cause, sizeof page->cause, "%s", snug_attr_string(fields, "message"));
    if (strcmp(event, "eval") != 0)
        return true;
    print_metrics(page->body, fields);
    if (scores_class_count(fields))
        print_classes(page->body, fields);
    if (snug_attr_get(fields, "confusion")->count)
        print_confusion(page->body, fields);
    return true;
}

static snug_status read_history(run_report *page, snug_runtime *runtime)
{
    const snug_status status = snug_describe(runtime, "paths");
    if (status)
        return status;
    if (!page->dir[0])
        return REFUSE(page, SNUG_BAD_INPUT, "output.dir is missing, so there is no run to report on");
    char path[sizeof page->dir + 16];
    snprintf(path, sizeof path, "%s/metrics.jsonl", page->dir);
    FILE *metrics = fopen(path, "r");
    if (!metrics)
        return REFUSE(page, SNUG_BAD_INPUT, "cannot open %s: %s; train first", path, strerror(errno));
    curves_read(&page->history, metrics);
    fclose(metrics);
    return SNUG_OK;
}

static void print_history(FILE *out, const curves *history)
{
    fprintf(out,
            "<dl><div><dt>Steps<dd>%.0f</div><div><dt>Epochs<dd>%.0f</div><div><dt>Samples<dd>%.0f</div>"
            "<div><dt>Time in steps<dd>%.1f s</div></dl>\n<h2>Curves</h2>\n<div class=pair>\n",
            history->steps, history->epochs, history->samples, history->milliseconds / 1e3);
    for (int32_t i = 0; i < history->count; i++)
        curve_print(out, &history->all[i], history->steps);
    fputs("</div>\n", out);
}

/* The curves are worth having even while a run has saved no weights, or after its data has moved. */
static void print_evaluation(FILE *out, run_report *page, snug_runtime *runtime, const arguments *given,
                             weights_choice *weights)
{
    page->body = out;
    snug_status status = weights_choose(weights, runtime, given);
    if (weights->error)
        snprintf(page->cause, sizeof page->cause, "%s", weights->error);
    if (!status && !(status = snug_evaluate(runtime, NULL, NULL)))
        status = snug_predict_data(runtime, worst_receive, &page->misses);
    page->body = NULL;
    if (!status)
        worst_print(out, &page->misses);
    if (!status || status == SNUG_CANCELLED) {
        page->cause[0] = 0;
        return;
    }
    fputs("<h2>Left out</h2>\n<p>", out);
    html_text(out, page->cause);
    fputs("</p>\n", out);
}

snug_status run_report_write(run_report *page, snug_runtime *runtime, const arguments *given, weights_choice *weights,
                             const char *path)
{
    const snug_status status = read_history(page, runtime);
    if (status)
        return status;
    FILE *out = fopen(path, "w");
    if (!out)
        return REFUSE(page, SNUG_BAD_INPUT, "cannot write the report to %s: %s", path, strerror(errno));
    html_open(out, "Snug run", given->manifest);
    print_history(out, &page->history);
    print_evaluation(out, page, runtime, given, weights);
    fputs("</html>\n", out);
    const bool failed = ferror(out);
    return fclose(out) != 0 || failed
               ? REFUSE(page, SNUG_IO_ERROR, "cannot write the report to %s: %s", path, strerror(errno))
               : SNUG_OK;
}
