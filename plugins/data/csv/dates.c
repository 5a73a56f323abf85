#include "dates.h"

#include "data/shared/unicode.h"

#include <math.h>
#include <stdio.h>
#include <strings.h>
#include <time.h>

enum { DAY_SECONDS = 86400 };
enum { FIRST_SHORT_YEAR = 69 }; /* as in POSIX, a year of two digits is from 1969 to 2068 */
enum { FIRST_PACKED_YEAR = 1900, LAST_PACKED_YEAR = 2099 };

/* A number, or a month's name. */
typedef struct part {
    int value, digits; /* no digits for a name */
} part;

static bool is_digit(char letter)
{
    return letter >= '0' && letter <= '9';
}

static bool skip_word(const char **text, const char *word)
{
    const bool found = strncasecmp(*text, word, strlen(word)) == 0;
    *text += found ? strlen(word) : 0;
    return found;
}

static void skip_spaces(const char **text)
{
    while (space_bytes(*text))
        *text += space_bytes(*text);
}

/* The place in `names`, from 1, of the one that starts the text with three letters or more; or 0. */
static int read_name(const char **text, const char *const *names, int count)
{
    size_t length = 0;
    while (((*text)[length] | ' ') >= 'a' && ((*text)[length] | ' ') <= 'z')
        length++;
    for (int i = 0; i < count && length >= 3; i++) {
        if ((**text | ' ') == *names[i] && strncasecmp(*text, names[i], length) == 0) {
            *text += length;
            return i + 1;
        }
    }
    return 0;
}

static part read_digits(const char **text, int most)
{
    part number = {0};
    for (; number.digits < most && is_digit(**text); number.digits++)
        number.value = 10 * number.value + *(*text)++ - '0';
    return number;
}

static bool read_part(const char **text, part *out_part)
{
    static const char *const months[] = {"january", "february", "march",     "april",   "may",      "june",
                                         "july",    "august",   "september", "october", "november", "december"};
    *out_part = read_digits(text, 4);
    if (!out_part->digits)
        return (out_part->value = read_name(text, months, 12)) > 0;
    (void)(skip_word(text, "st") || skip_word(text, "nd") || skip_word(text, "rd") || skip_word(text, "th"));
    return out_part->digits != 3 && !is_digit(**text);
}

static bool starts_time(const char *text)
{
    return read_digits(&text, 2).digits && *text == ':';
}

/* In seconds ahead of UTC. */
static int read_zone(const char **text)
{
    (void)(skip_word(text, "z") || skip_word(text, "utc") || skip_word(text, "gmt"));
    if ((**text != '+' && **text != '-') || !is_digit((*text)[1]))
        return 0;
    const int sign = *(*text)++ == '-' ? -1 : 1, hours = read_digits(text, 2).value;
    skip_word(text, ":");
    return sign * (3600 * hours + 60 * read_digits(text, 2).value);
}

/* The seconds into the day, or NaN unless the whole text is a time. */
static double parse_time(const char *text)
{
    int hour = read_digits(&text, 2).value;
    skip_word(&text, ":");
    const part minute = read_digits(&text, 2), second = skip_word(&text, ":") ? read_digits(&text, 2) : (part){0, 2};
    double fraction = 0, unit = 1;
    if (skip_word(&text, ".") || skip_word(&text, ","))
        while (is_digit(*text))
            fraction += (*text++ - '0') * (unit /= 10);
    skip_spaces(&text);
    const bool is_late = skip_word(&text, "pm");
    if (is_late || skip_word(&text, "am"))
        hour = hour >= 1 && hour <= 12 ? hour % 12 + 12 * is_late : 24;
    skip_spaces(&text);
    const int zone = read_zone(&text);
    if (*text || hour > 23 || minute.digits != 2 || minute.value > 59 || second.digits != 2 || second.value > 60)
        return NAN;
    return 3600 * hour + 60 * minute.value + second.value - zone + fraction;
}

static double days_of(part year, part month, part day)
{
    if ((year.digits != 2 && year.digits != 4) || month.digits > 2 || day.digits < 1 || day.digits > 2)
        return NAN;
    const int since_1900 = year.digits == 4 ? year.value - 1900 : year.value + 100 * (year.value < FIRST_SHORT_YEAR);
    struct tm date = {.tm_year = since_1900, .tm_mon = month.value - 1, .tm_mday = day.value};
    const double seconds = (double)timegm(&date); /* which turns 30 February into March */
    return date.tm_mon == month.value - 1 && date.tm_mday == day.value ? seconds / DAY_SECONDS : NAN;
}

static written_date in_any_order(double days)
{
    return (written_date){.days = {days, days, days}};
}

static written_date in_either_order(part year, part first, part second)
{
    const double day_first = days_of(year, second, first), month_first = days_of(year, first, second);
    return (written_date){.days = {day_first == month_first ? day_first : NAN, day_first, month_first}};
}

static written_date with_short_year(const part *parts, char mark)
{
    const bool is_name_first = !parts[0].digits;
    const part month = parts[!is_name_first], year = parts[is_name_first];
    written_date date = in_any_order(days_of(year, month, (part){1, 1}));
    date.short_year = (short_year){month.value, year.value, year.digits == 1, is_name_first && strchr("-'", mark)};
    return date;
}

/* `mark` is what follows the first part. With dots the day comes first, and 1.2.10 is a version. */
static written_date arrange(const part *parts, int count, char mark)
{
    static const part first_day = {1, 1};
    if (count == 2 && parts[0].digits == 4 && parts[1].digits != 1 && mark != '.')
        return in_any_order(days_of(parts[0], parts[1], first_day));
    if (count == 2 && parts[1].digits == 4 && (!parts[0].digits || mark == '/'))
        return in_any_order(days_of(parts[1], parts[0], first_day));
    if (count == 2 && !parts[0].digits != !parts[1].digits && parts[0].digits + parts[1].digits <= 2)
        return with_short_year(parts, mark);
    if (count < 3 || (mark == '.' && parts[0].digits * parts[1].digits * parts[2].digits % 8 && parts[2].digits == 2))
        return in_any_order(NAN);
    if (parts[0].digits == 4)
        return in_any_order(days_of(parts[0], parts[1], parts[2]));
    const written_date date = in_either_order(parts[2], parts[0], parts[1]);
    if (!parts[0].digits)
        return in_any_order(date.days[MONTH_FIRST]);
    return !parts[1].digits || mark == '.' ? in_any_order(date.days[DAY_FIRST]) : date;
}

int packed_digits(const char *cell)
{
    int digits = 0;
    while (is_digit(cell[digits]) && digits <= 14)
        digits++;
    return digits == 6 || digits == 8 || digits == 12 || digits == 14 ? digits : 0;
}

static bool is_packed_year(part year)
{
    return year.value >= FIRST_PACKED_YEAR && year.value <= LAST_PACKED_YEAR;
}

/* 202401, 20240131 or 31012024. No century is a month, so the year shows at which end it is. */
static written_date unpack_day(const char **text, int digits)
{
    const char *again = *text;
    const part year = read_digits(text, 4), month = read_digits(text, 2);
    const part day = digits == 6 ? (part){1, 1} : read_digits(text, 2);
    if (is_packed_year(year) && month.value <= 12)
        return in_any_order(days_of(year, month, day));
    const part first = read_digits(&again, 2), second = read_digits(&again, 2), last = read_digits(&again, 4);
    return digits == 8 && is_packed_year(last) ? in_either_order(last, first, second) : in_any_order(NAN);
}

/* What may follow: a time with or without its colons, or the .0 of a table that took the date for a number. */
static double unpack_time(const char *text)
{
    char spelt[64];
    if (!*text || strcmp(text, ".0") == 0)
        return 0;
    text += strspn(text, "Tt _-");
    if (starts_time(text))
        return parse_time(text);
    const size_t digits = strspn(text, "0123456789");
    if ((digits != 4 && digits != 6) || strlen(text) > sizeof spelt / 2)
        return NAN;
    snprintf(spelt, sizeof spelt, "%.2s:%.2s%s%s", text, text + 2, digits == 6 ? ":" : "", text + 4);
    return parse_time(spelt);
}

static bool add_time(written_date *date, double seconds)
{
    for (int order = 0; order < ORDER_COUNT; order++)
        date->days[order] += seconds / DAY_SECONDS;
    return !isnan(date->days[DAY_FIRST]) || !isnan(date->days[MONTH_FIRST]);
}

bool parse_date(const char *cell, written_date *out_date)
{
    static const char *const weekdays[] = {"monday", "tuesday",  "wednesday", "thursday",
                                           "friday", "saturday", "sunday"};
    part parts[3];
    int count = 0;
    char mark = 0;
    bool has_name = false;
    if (packed_digits(cell)) {
        *out_date = unpack_day(&cell, packed_digits(cell));
        return add_time(out_date, unpack_time(cell));
    }
    if (read_name(&cell, weekdays, 7))
        cell += strspn(cell, ",. ");
    for (; count < 3 && *cell && !starts_time(cell); count++) {
        if (!read_part(&cell, &parts[count]))
            return false;
        has_name |= !parts[count].digits;
        mark = count ? mark : has_name && *cell == ' ' && cell[1] == '\'' ? '\'' : *cell;
        cell += strspn(cell, count == 2 ? "., Tt" : has_name ? "-/., '" : "-/., ");
    }
    const double seconds = !*cell && count ? 0 : starts_time(cell) ? parse_time(cell) : NAN;
    if (count && !has_name && (mark == ' ' || mark == ','))
        return false;
    *out_date = count ? arrange(parts, count, mark) : in_any_order(0);
    return add_time(out_date, seconds);
}
