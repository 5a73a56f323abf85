#include "readings.h"

#include "data/shared/check.h"
#include "data/shared/hash.h"
#include "data/shared/unicode.h"
#include "hints.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_RANGES = 32 };             /* of a column such as 18-25, 26-35 */
static const double MOST_DATES = 0.8; /* of a column's numbers; the others are then slips */

static const char *const kind_names[COLUMN_KINDS] = {"number", "date", "category"};

/* Case counts, since Na is sodium and Nan a province. */
bool is_gap(const char *cell)
{
    static const char *const spellings[] = {"",    "NA",  "N/A", "n/a",  "#N/A", "<NA>", "NaN",
                                            "nan", "NAN", "NaT", "null", "NULL", "?"};
    if (*cell >= '-' && *cell <= '9')
        return false;
    for (size_t i = 0; i < sizeof spellings / sizeof *spellings; i++)
        if (*cell == *spellings[i] && strcmp(cell, spellings[i]) == 0)
            return true;
    return false;
}

static bool starts_like_number(const char *cell)
{
    static const char *const currencies[] = {"€", "£", "¥", "₹"};
    cell += strspn(cell, "-+($<>~. ");
    for (size_t i = 0; i < sizeof currencies / sizeof *currencies; i++)
        if (strncmp(cell, currencies[i], strlen(currencies[i])) == 0)
            cell += strlen(currencies[i]) + (cell[strlen(currencies[i])] == ' ');
    return *cell >= '0' && *cell <= '9';
}

static void count_orders(cell_counts *counts, const written_date *date)
{
    counts->orders[DAY_FIRST] += isnan(date->days[MONTH_FIRST]) && !isnan(date->days[DAY_FIRST]);
    counts->orders[MONTH_FIRST] += isnan(date->days[DAY_FIRST]) && !isnan(date->days[MONTH_FIRST]);
}

void reading_count_number(reading *column, const char *cell)
{
    cell_counts *counts = &column->counts;
    written_date date;
    counts->numbers++;
    const int digits = column->is_open || column->kind == COLUMN_DATE ? packed_digits(cell) : 0;
    counts->six_digits += digits == 6;
    if (digits && parse_date(cell, &date)) {
        ++*(digits == 6 ? &counts->short_packed : &counts->packed);
        count_orders(counts, &date);
    }
}

static void count_short_year(month_years *seen, const short_year *date)
{
    seen->months |= 1U << date->month;
    seen->numbers |= 1U << (date->number <= 31 ? date->number : 0);
    seen->has_day |= date->has_one_digit;
    seen->has_other_form |= !date->is_usual;
}

/* A month comes with few years, and with many days. */
static bool might_be_days(const month_years *seen)
{
    const int months = __builtin_popcount(seen->months), numbers = __builtin_popcount(seen->numbers);
    const int most_years = seen->has_other_form ? (months + 3) / 4 : (int)snug_min(3 * months, 27);
    return seen->has_day || (!(seen->numbers & 1U) && numbers > most_years);
}

void reading_count_word(reading *column, const char *cell)
{
    cell_counts *counts = &column->counts;
    written_date date = {0};
    const bool is_date = parse_date(cell, &date);
    if (date.short_year.month)
        count_short_year(&counts->short_years, &date.short_year);
    if (!is_date && !date.short_year.month) {
        counts->words++;
        counts->quantities += starts_like_number(cell);
        return;
    }
    counts->dates++;
    count_orders(counts, &date);
}

/* Few numbers of eight digits spell a date, but a price or a postcode may well spell a month. */
static bool has_packed_dates(const cell_counts *counts, const char *name)
{
    const bool is_expected = is_named_like_date(name) || counts->dates > 0;
    const int64_t packed = counts->packed + (is_expected ? counts->short_packed : 0);
    return packed >= (is_expected ? 1 : FEW_ROWS) && (double)packed >= MOST_DATES * (double)counts->numbers;
}

static snug_status start_categories(ledger *memory, reading *column)
{
    column->categories = ledger_allocate(memory, sizeof(name_table));
    column->keys = ledger_allocate(memory, sizeof(name_table));
    return column->categories && column->keys ? SNUG_OK : SNUG_OUT_OF_MEMORY;
}

snug_status reading_choose_kind(ledger *memory, reading *column, const char *name)
{
    const cell_counts *counts = &column->counts;
    if (column->is_open) {
        column->kind = column->is_listed || counts->words > counts->numbers + counts->dates ? COLUMN_CATEGORY
                       : counts->dates > counts->numbers || has_packed_dates(counts, name)  ? COLUMN_DATE
                                                                                            : COLUMN_NUMBER;
        column->has_flag = counts->gaps > 0 && column->kind != COLUMN_CATEGORY && !column->is_narrow;
        column->lacks_categories = column->kind == COLUMN_CATEGORY && !column->categories;
        TRY(column->lacks_categories ? start_categories(memory, column) : SNUG_OK);
    }
    if (column->kind == COLUMN_DATE && counts->orders[DAY_FIRST] != counts->orders[MONTH_FIRST])
        column->order = counts->orders[DAY_FIRST] > counts->orders[MONTH_FIRST] ? DAY_FIRST : MONTH_FIRST;
    return SNUG_OK;
}

static const char *category_name(const reading *column, const char *cell, char room[MAX_NAME_BYTES])
{
    return is_gap(cell) ? "" : respell(cell, !column->is_listed, room) ? room : cell;
}

snug_status reading_add_category(ledger *memory, reading *column, const char *cell)
{
    char room[MAX_NAME_BYTES];
    const char *name = category_name(column, cell, room);
    if (column->categories->count > MAX_CATEGORIES)
        return SNUG_OK;
    return names_add(memory, column->categories, name, (int64_t)strlen(name), &(int32_t){0});
}

snug_status reading_gather(ledger *memory, reading *column, const char *cell)
{
    const cell_counts *counts = &column->counts;
    const int64_t others = counts->numbers + counts->dates;
    const bool is_text = column->is_listed || counts->words > others;
    if (!column->categories && is_text && counts->words + others == 1) {
        TRY(start_categories(memory, column));
        TRY(counts->gaps ? reading_add_category(memory, column, "") : SNUG_OK);
    } else if (column->categories && !is_text) {
        names_free(memory, column->categories);
        ledger_release(memory, column->categories, sizeof(name_table));
        ledger_release(memory, column->keys, sizeof(name_table));
        column->categories = column->keys = NULL;
    }
    return column->categories ? reading_add_category(memory, column, cell) : SNUG_OK;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static double key_of(const char *name)
{
    return (double)(hash_block(0, name, (int64_t)strlen(name)) >> 11); /* what a double holds exactly */
}

static snug_status list_keys(ledger *memory, reading *column)
{
    names_free(memory, column->keys);
    for (int32_t i = 0; i < column->categories->count; i++) {
        const double key = key_of(names_text(column->categories, i));
        TRY(names_add(memory, column->keys, (const char *)&key, sizeof key, &(int32_t){0}));
    }
    return SNUG_OK;
}

/* So that the order of the rows makes no difference. */
static snug_status sort_categories(ledger *memory, name_table *categories)
{
    const int64_t bytes = categories->count * (int64_t)sizeof(char *);
    const char **names = ledger_allocate(memory, bytes);
    name_table sorted = {0};
    if (!names)
        return SNUG_OUT_OF_MEMORY;
    for (int32_t i = 0; i < categories->count; i++)
        names[i] = names_text(categories, i);
    qsort(names, (size_t)categories->count, sizeof *names, compare_names);
    for (int32_t i = 0; i < categories->count; i++)
        TRY(names_add(memory, &sorted, names[i], (int64_t)strlen(names[i]), &(int32_t){0}));
    ledger_release(memory, names, bytes);
    names_free(memory, categories);
    *categories = sorted;
    return SNUG_OK;
}

snug_status reading_settle(ledger *memory, reading *column, const char *path, const char *name)
{
    const cell_counts *counts = &column->counts;
    const int64_t filled = counts->numbers + counts->dates + counts->words;
    if (filled == 0 && counts->gaps > 0)
        return REFUSE(memory->host, "column \"%s\" of %s is empty in every row; leave it out, as with \"!%s\"", name,
                      path, name);
    if (column->kind == COLUMN_DATE && might_be_days(&counts->short_years))
        return REFUSE(memory->host,
                      "column \"%s\" of %s has dates such as Mar-23, which are ambiguous: the number could be a day or "
                      "a year; write the year in full, or list the column in \"categories\"",
                      name, path);
    if (column->kind != COLUMN_CATEGORY)
        return SNUG_OK;
    const int64_t distinct = column->categories->count - (counts->gaps > 0);
    int64_t numeric = 0;
    for (int32_t i = 0; i < column->categories->count; i++)
        numeric += starts_like_number(names_text(column->categories, i));
    /* Numbers with units, or among many cells such as "-", are refused at the first such cell. Ranges and ranks, which
     * repeat, are categories. */
    if (!column->is_listed && 2 * numeric > distinct &&
        (numeric > MAX_RANGES || 2 * numeric > counts->quantities + counts->numbers + counts->dates)) {
        column->kind = COLUMN_NUMBER;
        return SNUG_OK;
    }
    if (!column->is_listed && filled >= FEW_ROWS && (double)distinct > MOST_DISTINCT * (double)filled)
        return REFUSE(memory->host,
                      "column \"%s\" of %s has a new value in nearly every row, so it is an identifier or free text; "
                      "leave it out, as with \"!%s\"",
                      name, path, name);
    if (column->categories->count > MAX_CATEGORIES)
        return REFUSE(memory->host,
                      "column \"%s\" of %s has more than the limit of %d categories; leave it out, as with \"!%s\"",
                      name, path, MAX_CATEGORIES, name);
    TRY(sort_categories(memory, column->categories));
    return list_keys(memory, column);
}

snug_status reading_drop_untrained(ledger *memory, reading *column)
{
    name_table kept = {0}, *all = column->categories;
    for (int32_t i = 0; i < all->count; i++)
        if (column->trains[i])
            TRY(names_add(memory, &kept, names_text(all, i), names_length(all, i), &(int32_t){0}));
    ledger_release(memory, column->trains, all->count);
    column->trains = NULL;
    names_free(memory, all);
    *all = kept;
    return list_keys(memory, column);
}

double reading_key(const reading *column, const char *cell)
{
    char room[MAX_NAME_BYTES];
    return key_of(category_name(column, cell, room));
}

int32_t reading_category(const reading *column, double key)
{
    return names_find(column->keys, (const char *)&key, sizeof key);
}

bool reading_report(snug_host *host, const reading *column, const char *name)
{
    char text[400] = "";
    size_t used = 0;
    if (column->kind == COLUMN_NUMBER && !column->has_flag)
        return false;
    if (column->kind == COLUMN_CATEGORY) {
        used = (size_t)snprintf(text, sizeof text, "%d categories:", column->categories->count);
        for (int32_t i = 0; i < column->categories->count && used < sizeof text / 2; i++)
            used += (size_t)snprintf(text + used, sizeof text - used, "%s \"%.40s\"", i ? "," : "",
                                     names_text(column->categories, i));
        if (used >= sizeof text / 2)
            snprintf(text + used, sizeof text - used, " ...");
    } else {
        used = (size_t)snprintf(text, sizeof text, "%s%s", column->kind == COLUMN_DATE ? "dates" : "numbers",
                                column->order == DAY_FIRST ? ", day first"
                                : column->order            ? ", month first"
                                                           : "");
        if (column->has_flag)
            snprintf(text + used, sizeof text - used, "; %" PRId64 " are missing, and get the mean and a flag",
                     column->counts.gaps);
    }
    make_printable(text);
    host->log(host, SNUG_LOG_NOTE, "column \"%s\" is read as %s", name, text);
    return true;
}

json_t *reading_to_json(const reading *column)
{
    json_t *fill = isfinite(column->fill) ? json_real(column->fill) : json_null();
    if (column->kind == COLUMN_NUMBER && !column->has_flag)
        return fill;
    json_t *names = json_array();
    int failed = 0;
    for (int32_t i = 0; column->kind == COLUMN_CATEGORY && i < column->categories->count; i++)
        failed |= json_array_append_new(names, json_string(names_text(column->categories, i)));
    json_t *saved =
        json_pack("{ss so sb sb si so}", "kind", kind_names[column->kind], "fill", fill, "flag", column->has_flag,
                  "listed", column->is_listed, "order", (int)column->order, "categories", names);
    if (failed)
        json_decref(saved);
    return failed ? NULL : saved;
}

snug_status reading_from_json(ledger *memory, json_t *saved, reading *column)
{
    const char *kind = kind_names[COLUMN_NUMBER];
    json_t *fill = saved, *names = NULL;
    int has_flag = 0, is_listed = 0, order = ORDER_UNKNOWN;
    if (json_is_object(saved) &&
        (json_unpack(saved, "{ss so sb sb si so}", "kind", &kind, "fill", &fill, "flag", &has_flag, "listed",
                     &is_listed, "order", &order, "categories", &names) != 0 ||
         order < 0 || order >= ORDER_COUNT || json_array_size(names) > MAX_CATEGORIES))
        return refuse_preparation(memory->host);
    *column = (reading){.is_listed = is_listed,
                        .has_flag = has_flag,
                        .order = (date_order)order,
                        .fill = json_is_number(fill) ? json_number_value(fill) : NAN};
    while (strcmp(kind_names[column->kind], kind) != 0)
        if (++column->kind == COLUMN_KINDS)
            return refuse_preparation(memory->host);
    if (column->kind != COLUMN_CATEGORY)
        return SNUG_OK;
    TRY(start_categories(memory, column));
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        TRY(name ? names_add(memory, column->categories, name, (int64_t)strlen(name), &(int32_t){0})
                 : refuse_preparation(memory->host));
    }
    return list_keys(memory, column);
}
