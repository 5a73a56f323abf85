/* How a column's cells become the model's features. A *gap* is a missing value, which a row holds as NaN. A category
 * is held as its *key*, a hash of its name that no other row or file can change, and is one-hot encoded. */
#ifndef CSV_READINGS_H
#define CSV_READINGS_H

#include "data/shared/names.h"
#include "data/shared/preparation.h"
#include "data/shared/spelling.h"
#include "dates.h"

#define MAX_CATEGORIES 10000

#define MOST_DISTINCT 0.8 /* of the cells of a column that is no identifier */

enum { FEW_ROWS = 5 }; /* too few to show an identifier */

typedef enum column_kind { COLUMN_NUMBER, COLUMN_DATE, COLUMN_CATEGORY, COLUMN_KINDS } column_kind;

/* Dates such as Mar-23, whose number might be a day. */
typedef struct month_years {
    uint32_t months, numbers; /* a bit for each; bit 0 of the second stands for any that is no day */
    bool has_day;             /* one has a single digit */
    bool has_other_form;      /* than a spreadsheet's for a month */
} month_years;

/* What a survey found in a column. */
typedef struct cell_counts {
    int64_t numbers, gaps, dates, words;
    int64_t packed, short_packed; /* numbers that spell a date, such as 20240131, and those of six digits */
    int64_t six_digits;           /* numbers */
    month_years short_years;
    int64_t quantities;          /* words that start like a number, such as 12% */
    int64_t orders[ORDER_COUNT]; /* dates that have a meaning in that order alone */
} cell_counts;

typedef struct reading {
    column_kind kind;
    bool is_open;                     /* the survey decides how it is read */
    bool is_listed;                   /* in the option "categories", so its case counts */
    bool is_narrow;                   /* the model has room for one feature only */
    bool has_flag;                    /* a second feature is 1 for a gap */
    bool derives_fill, derives_scale; /* from this file's training rows */
    bool is_matched;                  /* by a pattern, and not by its name */
    date_order order;
    double fill;            /* takes the place of a gap; NaN if gaps are refused */
    name_table *categories; /* in the order of their features; "" is a gap */
    name_table *keys;       /* of those, in the same order */
    bool *trains;           /* while the training rows are gone over: for each category, whether one has it */
    cell_counts counts;
    int64_t unknown;       /* gaps with no flag and unseen categories, in the rows that were read */
    bool lacks_categories; /* the survey did not gather them */
} reading;

bool is_gap(const char *cell);
void reading_count_number(reading *column, const char *cell);
/* For a cell that is neither a number nor a gap. */
void reading_count_word(reading *column, const char *cell);
/* The kind that most cells have. A column of categories must then be given its cells again, and be settled. */
snug_status reading_choose_kind(ledger *memory, reading *column, const char *name);
snug_status reading_add_category(ledger *memory, reading *column, const char *cell);
/* After an open column's cell is counted. While the column has looked like text from its start, this adds its
 * categories, which then need no pass of their own. */
snug_status reading_gather(ledger *memory, reading *column, const char *cell);
snug_status reading_settle(ledger *memory, reading *column, const char *path, const char *name);
/* Keeps the categories for which `trains` is set. */
snug_status reading_drop_untrained(ledger *memory, reading *column);

double reading_key(const reading *column, const char *cell);
/* The feature of the category with that key, or -1. */
int32_t reading_category(const reading *column, double key);
static inline int32_t reading_features(const reading *column)
{
    return column->kind == COLUMN_CATEGORY ? column->categories->count : 1 + column->has_flag;
}
/* Says how the column is read, unless it is plain numbers. Returns whether it did. */
bool reading_report(snug_host *host, const reading *column, const char *name);

/* A plain column of numbers is saved as its fill alone. */
json_t *reading_to_json(const reading *column);
snug_status reading_from_json(ledger *memory, json_t *saved, reading *column);

#endif
