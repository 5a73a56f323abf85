#include "numbers.h"

#include "data/shared/unicode.h"

#include <math.h>
#include <stdlib.h>

enum { MAX_LETTERS = 400, EXACT_DIGITS = 15 };

static bool is_digit(char letter)
{
    return letter >= '0' && letter <= '9';
}

static bool skip(const char **text, const char *prefix)
{
    const bool found = **text == *prefix && strncmp(*text, prefix, strlen(prefix)) == 0;
    *text += found ? strlen(prefix) : 0;
    return found;
}

/* Copies the digits and marks, with every mark that can only stand between thousands as a space. Returns the rest. */
static const char *copy_mantissa(const char *text, char *out)
{
    for (;; out++) {
        if (is_digit(*text) || *text == '.' || *text == ',') {
            *out = *text++;
        } else if (space_bytes(text) || skip(&text, "'") || skip(&text, "\u2019")) {
            text += space_bytes(text);
            *out = ' ';
        } else {
            *out = '\0';
            return text;
        }
    }
}

/* Whether `mark` parts the digits as in 1,234,567 or, as in India, 12,34,567. */
static bool is_grouped(const char *digits, size_t length, char mark)
{
    size_t run = 0, groups = 0;
    for (size_t i = 0; i < length; i++) {
        if (is_digit(digits[i])) {
            run++;
            continue;
        }
        if (digits[i] != mark || run > 3 || run < (groups++ ? 2 : 1))
            return false;
        run = 0;
    }
    return run == 3 && *digits != '0';
}

static double value_of(const char *mantissa, char decimal, const char *exponent, locale_t c_locale)
{
    char plain[MAX_LETTERS + 1], *out = plain;
    for (; *mantissa; mantissa++)
        if (is_digit(*mantissa) || *mantissa == decimal)
            *out++ = *mantissa == decimal ? '.' : *mantissa;
    memcpy(out, exponent, strlen(exponent) + 1);
    char *end;
    const double value = strtod_l(plain, &end, c_locale);
    return end == plain || *end ? NAN : value;
}

static const char *take_digits(const char *text, uint64_t *number)
{
    for (; is_digit(*text); text++)
        *number = *number * 10 + (uint64_t)(*text - '0');
    return text;
}

/* Nearly every cell is a few digits with at most a point. Its digits and their power of ten are then both exact, so
 * their quotient is the nearest number (Clinger, 1990). */
static bool parse_plain(const char *cell, written_number *out_number)
{
    static const double powers[EXACT_DIGITS] = {1,   1e1, 1e2,  1e3,  1e4,  1e5,  1e6, 1e7,
                                                1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14};
    uint64_t digits = 0;
    const char *first = cell + (*cell == '-'), *point = take_digits(first, &digits);
    const char *end = *point == '.' ? take_digits(point + 1, &digits) : point;
    const int64_t whole = point - first, decimals = end > point ? end - point - 1 : 0;
    if (*end || whole == 0 || whole + decimals > EXACT_DIGITS)
        return false;
    const double signed_digits = copysign((double)(int64_t)digits, (double)(cell - first));
    const bool ambiguous = decimals == 3 && whole <= 3 && *first != '0';
    *out_number = (written_number){signed_digits / powers[decimals], *point, false, ambiguous, signed_digits};
    return true;
}

bool parse_number(const char *cell, locale_t c_locale, written_number *out_number)
{
    if (parse_plain(cell, out_number))
        return true;
    char mantissa[MAX_LETTERS + 1] = "";
    *out_number = (written_number){0};
    if (strlen(cell) > MAX_LETTERS)
        return false;
    const double sign = skip(&cell, "-") || skip(&cell, "\u2212") ? -1 : (skip(&cell, "+"), 1);
    const char *exponent = copy_mantissa(cell, mantissa);
    if (*exponent && *exponent != 'e' && *exponent != 'E')
        return false;

    const size_t length = strlen(mantissa), first_mark = strcspn(mantissa, "., ");
    size_t whole = length; /* where the decimal mark is, if there is one: the last mark, unless it comes twice */
    while (whole > 0 && is_digit(mantissa[whole - 1]))
        whole--;
    const bool has_decimal =
        whole > 0 && mantissa[whole - 1] != ' ' && !memchr(mantissa, mantissa[whole - 1], whole - 1);
    whole = has_decimal ? whole - 1 : length;
    const char decimal = mantissa[whole], between = first_mark < whole ? mantissa[first_mark] : '\0';
    if (between && !is_grouped(mantissa, whole, between))
        return false;

    out_number->value = sign * value_of(mantissa, decimal, exponent, c_locale);
    out_number->grouped = between == '.' || between == ',';
    out_number->decimal = !out_number->grouped ? decimal : between == '.' ? ',' : '.';
    out_number->ambiguous = decimal && !between && !*exponent && is_grouped(mantissa, length, decimal);
    if (out_number->ambiguous)
        out_number->as_whole = sign * value_of(mantissa, '\0', "", c_locale);
    return isfinite(out_number->value);
}
