#include "totals.h"

#include "data/shared/columns.h"

#include <math.h>

typedef enum summary { NO_SUMMARY, SUM, MEAN } summary;

/* A spreadsheet saves numbers as it shows them, rounded. */
static const double TOLERANCE = 1e-3;

snug_status sums_create(ledger *memory, int32_t width, column_sums *out_sums)
{
    *out_sums = (column_sums){ledger_allocate(memory, width * (int64_t)sizeof(running_sum)), .width = width};
    return out_sums->columns ? SNUG_OK : SNUG_OUT_OF_MEMORY;
}

void sums_restart(column_sums *sums)
{
    memset(sums->columns, 0, (size_t)sums->width * sizeof *sums->columns);
    *sums = (column_sums){sums->columns, .width = sums->width};
}

static summary summary_named(const char *cell)
{
    static const struct {
        const char *word;
        summary kind;
    } words[] = {{"total", SUM}, {"totals", SUM}, {"subtotal", SUM}, {"grandtotal", SUM},
                 {"sum", SUM},   {"mean", MEAN},  {"average", MEAN}};
    char room[MAX_NAME_BYTES];
    if (!*cell || !strchr("tsgma", *cell | ' '))
        return NO_SUMMARY;
    const char *spelling = loose_spelling(cell, room);
    const size_t length = strcspn(spelling, ":");
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        if (strlen(words[i].word) == length && strncmp(spelling, words[i].word, length) == 0)
            return words[i].kind;
    return NO_SUMMARY;
}

static bool is_near(double value, double sum, int64_t rows, summary kind)
{
    const double wanted = kind == MEAN ? sum / (double)rows : sum;
    return rows > (kind == MEAN) && fabs(value - wanted) <= TOLERANCE * fabs(wanted);
}

static bool adds_up(const column_sums *sums, const double *values, summary kind)
{
    int32_t lead = 0; /* of the columns that add up over those that do not */
    for (int32_t i = 0; i < sums->width; i++)
        if (!isnan(values[i]) && values[i] != 0)
            lead += is_near(values[i], sums->columns[i].all, sums->rows, kind) ||
                            is_near(values[i], sums->columns[i].part, sums->part_rows, kind)
                        ? 1
                        : -1;
    return lead > 0;
}

bool sums_take_row(column_sums *sums, const char *first_cell, const double *values, bool rows_were_skipped)
{
    const summary kind = sums->word_is_data ? NO_SUMMARY : summary_named(first_cell);
    const bool is_total = kind && (rows_were_skipped || adds_up(sums, values, kind));
    sums->word_is_data |= kind && !is_total;
    sums->rows += !is_total;
    sums->part_rows = is_total ? 0 : sums->part_rows + 1;
    for (int32_t i = 0; i < sums->width; i++) {
        const double value = is_total || isnan(values[i]) ? 0 : values[i];
        sums->columns[i].all += value;
        sums->columns[i].part = is_total ? 0 : sums->columns[i].part + value;
    }
    return is_total;
}
