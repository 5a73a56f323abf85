#include "loss/shared/metrics.h"

#include "common/emit.h"
#include "common/util.h"
#include "loss/shared/weights.h"

#include <math.h>

/* The sums are these two, then a row of one of the kinds below for each class or column, and then the confusion
 * matrix. */
enum { SEEN, RIGHT, FIRST_ROW };
enum { ACTUAL, PREDICTED, FOUND, CLASS_SUMS };
enum { VALUES, ABSOLUTE_ERRORS, SQUARED_ERRORS, TARGETS, SQUARED_TARGETS, COLUMN_SUMS };

enum { MOST_CLASSES = 5000, MOST_COLUMNS = 1000, MOST_CONFUSED = 100 };
enum { PRECISION, RECALL, F1, IOU, RATIOS };

_Static_assert(FIRST_ROW + CLASS_SUMS * MOST_CLASSES <= SNUG_MAX_SUMS &&
                   FIRST_ROW + COLUMN_SUMS * MOST_COLUMNS <= SNUG_MAX_SUMS &&
                   FIRST_ROW + (CLASS_SUMS + MOST_CONFUSED) * MOST_CONFUSED <= SNUG_MAX_SUMS,
               "the sums must fit");

snug_status meter_create(snug_host *host)
{
    return (host->self = host->allocate(host, sizeof(meter))) ? SNUG_OK : SNUG_OUT_OF_MEMORY;
}

static snug_value as_column(snug_graph *graph, snug_value x)
{
    const int64_t shape[] = {snug_type_elements(snug_type_of(graph, x)), 1};
    return emit_reshape(graph, emit_cast(graph, x, SNUG_F32), shape, 2);
}

void meter_observe(snug_host *host, snug_graph *graph, meter_kind kind, int64_t width, snug_value guess,
                   snug_value truth, snug_loss_terms *out_terms)
{
    meter *self = host->self;
    self->kind = kind;
    self->is_pooled = kind == METER_VALUES && width > MOST_COLUMNS;
    self->width = self->is_pooled ? 1 : width <= MOST_CLASSES ? width : 0;
    if (!(graph->mode & SNUG_MODE_TRAINING) && has_newer_terms(out_terms))
        out_terms->observed = graph->add(graph, "concat", SNUG_VALUES(as_column(graph, guess), as_column(graph, truth)),
                                         SNUG_ATTRS(SNUG_INT("axis", 1)));
}

static int64_t confusion_cells(const meter *self)
{
    return self->kind != METER_LABELS && self->width <= MOST_CONFUSED ? self->width * self->width : 0;
}

static void tally_class(const meter *self, double *rows, int64_t guess, int64_t truth)
{
    if (truth >= self->width || guess >= self->width)
        return;
    rows[truth * CLASS_SUMS + ACTUAL]++;
    rows[guess * CLASS_SUMS + PREDICTED]++;
    rows[truth * CLASS_SUMS + FOUND] += guess == truth;
    if (confusion_cells(self))
        rows[self->width * (CLASS_SUMS + truth) + guess]++;
}

static void tally_label(double *row, double guess, double truth)
{
    row[ACTUAL] += truth;
    row[PREDICTED] += guess;
    row[FOUND] += guess * truth;
}

static void tally_value(double *row, double guess, double truth)
{
    row[VALUES]++;
    row[ABSOLUTE_ERRORS] += fabs(guess - truth);
    row[SQUARED_ERRORS] += (guess - truth) * (guess - truth);
    row[TARGETS] += truth;
    row[SQUARED_TARGETS] += truth * truth;
}

void meter_tally(snug_host *host, snug_evaluation *evaluation, const double *values, int64_t first, int64_t count)
{
    const meter *self = host->self;
    double *sums = evaluation->sums, *rows = sums + FIRST_ROW;
    evaluation->sum_count = FIRST_ROW + (self->kind == METER_VALUES ? COLUMN_SUMS * self->width
                                                                    : CLASS_SUMS * self->width + confusion_cells(self));
    for (int64_t i = 0; i < count; i += 2) {
        const double guess = values[i], truth = values[i + 1];
        if (self->kind != METER_VALUES && truth < 0)
            continue;
        sums[SEEN]++;
        sums[RIGHT] += guess == truth;
        if (self->kind == METER_VALUES)
            tally_value(rows + (first + i) / 2 % self->width * COLUMN_SUMS, guess, truth);
        else if (self->kind != METER_LABELS)
            tally_class(self, rows, (int64_t)guess, (int64_t)truth);
        else if (self->width)
            tally_label(rows + (first + i) / 2 % self->width * CLASS_SUMS, guess, truth);
    }
}

static void add_field(snug_evaluation *evaluation, snug_attr field)
{
    evaluation->fields[evaluation->field_count++] = field;
}

static double ratio(double part, double whole)
{
    return whole > 0 ? part / whole : 0;
}

/* Means are over the classes that occur among the targets or the guesses, as scikit-learn's "macro" is. */
static snug_status measure_classes(snug_host *host, snug_evaluation *evaluation)
{
    static const char *const names[RATIOS] = {"precision", "recall", "f1", "iou"};
    static const char *const list_names[RATIOS] = {"class_precision", "class_recall", "class_f1", "class_iou"};
    meter *self = host->self;
    const int32_t width = (int32_t)self->width, cells = (int32_t)confusion_cells(self);
    const double *rows = evaluation->sums + FIRST_ROW;
    host->release(host, self->lists);
    if (!(self->lists = host->allocate(host, ((RATIOS + 1) * self->width + cells) * (int64_t)sizeof(double))))
        return SNUG_OUT_OF_MEMORY;
    double *samples = self->lists + RATIOS * self->width, *confusion = samples + width, totals[RATIOS] = {0};
    double occurring = 0;
    for (int64_t class = 0; class < width; class ++) {
        const double *row = rows + class * CLASS_SUMS, both = row[ACTUAL] + row[PREDICTED];
        const double ratios[RATIOS] = {ratio(row[FOUND], row[PREDICTED]), ratio(row[FOUND], row[ACTUAL]),
                                       ratio(2 * row[FOUND], both), ratio(row[FOUND], both - row[FOUND])};
        const bool occurs = both > 0 || self->kind == METER_LABELS;
        occurring += occurs;
        samples[class] = row[ACTUAL];
        for (int64_t i = 0; i < RATIOS; i++) {
            self->lists[i * width + class] = occurs ? ratios[i] : NAN;
            totals[i] += ratios[i];
        }
    }
    const int64_t shown = self->kind == METER_PIXELS ? RATIOS : IOU;
    for (int64_t i = 0; i < shown; i++)
        add_field(evaluation, SNUG_FLOAT(names[i], ratio(totals[i], occurring)));
    for (int64_t i = 0; i < shown; i++)
        add_field(evaluation, SNUG_FLOATS(list_names[i], self->lists + i * width, width));
    add_field(evaluation, SNUG_FLOATS("class_samples", samples, width));
    const snug_data_info *info = evaluation->data.info;
    if (info && info->class_names)
        add_field(evaluation, SNUG_STRINGS("class_names", info->class_names, info->class_count));
    memcpy(confusion, rows + CLASS_SUMS * self->width, (size_t)cells * sizeof(double));
    if (cells)
        add_field(evaluation, SNUG_FLOATS("confusion", confusion, cells));
    return SNUG_OK;
}

/* How much of the data's unit one of each column's is. The probe is large, so that no mean blurs it. */
static snug_status find_units(const snug_evaluated *data, int64_t width, double *out_units)
{
    const float probe = 0x1p40F;
    float values[2 * MOST_COLUMNS] = {0};
    for (int64_t i = 0; i < width; i++)
        values[width + i] = probe;
    if (data->table && data->table->unscale)
        TRY(data->table->unscale(data->host, &(snug_array){"", {SNUG_F32, 2, {2, width}}, values}));
    for (int64_t i = 0; i < width; i++)
        out_units[i] = fabs((double)values[width + i] - values[i]) / probe;
    return SNUG_OK;
}

/* R² is the mean of the columns', and is 1 or 0 for a constant one, as in scikit-learn. */
static snug_status measure_values(const meter *self, snug_evaluation *evaluation)
{
    double units[MOST_COLUMNS] = {0}, absolute = 0, squared = 0, explained = 0;
    TRY(find_units(&evaluation->data, self->width, units));
    for (int64_t i = 0; i < self->width; i++) {
        const double *row = evaluation->sums + FIRST_ROW + i * COLUMN_SUMS;
        const double spread = row[SQUARED_TARGETS] - row[TARGETS] * row[TARGETS] / row[VALUES];
        absolute += row[ABSOLUTE_ERRORS] * units[i];
        squared += row[SQUARED_ERRORS] * units[i] * units[i];
        explained +=
            spread > 1e-14 * row[SQUARED_TARGETS] ? 1 - row[SQUARED_ERRORS] / spread : row[SQUARED_ERRORS] == 0;
    }
    if (self->is_pooled && units[0] != 1) /* each column has a unit of its own */
        return SNUG_OK;
    add_field(evaluation, SNUG_FLOAT("mae", absolute / evaluation->sums[SEEN]));
    add_field(evaluation, SNUG_FLOAT("rmse", sqrt(squared / evaluation->sums[SEEN])));
    add_field(evaluation, SNUG_FLOAT("r2", explained / (double)self->width));
    return SNUG_OK;
}

snug_status meter_measure(snug_host *host, snug_evaluation *evaluation)
{
    const meter *self = host->self;
    const snug_model_info *model = evaluation->model;
    if (self->lacks_weights)
        return host->fail(host, SNUG_BAD_INPUT, NO_CLASS_COUNTS);
    if (self->kind == METER_TOKENS || (self->kind == METER_NONE && (model->shifts_labels || model->has_cache)))
        add_field(evaluation, SNUG_FLOAT("perplexity", exp(evaluation->fields[0].real)));
    if (evaluation->sum_count == 0)
        return SNUG_OK;
    if (self->kind == METER_VALUES)
        return measure_values(self, evaluation);
    /* The count of a weighted loss is not that of its targets. */
    evaluation->fields[1].real = evaluation->sums[RIGHT] / evaluation->sums[SEEN];
    return self->width ? measure_classes(host, evaluation) : SNUG_OK;
}
