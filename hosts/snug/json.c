#include "display.h"

#include <inttypes.h>
#include <math.h>

/* The length of the UTF-8 character here, or 0 if it is not one. */
static int character_length(const unsigned char *at)
{
    const int length = at[0] < 0x80 ? 1 : at[0] < 0xC2 ? 0 : at[0] < 0xE0 ? 2 : at[0] < 0xF0 ? 3 : at[0] < 0xF5 ? 4 : 0;
    for (int i = 1; i < length; i++)
        if ((at[i] & 0xC0) != 0x80)
            return 0;
    const bool out_of_range = (at[0] == 0xE0 && at[1] < 0xA0) || (at[0] == 0xED && at[1] > 0x9F) ||
                              (at[0] == 0xF0 && at[1] < 0x90) || (at[0] == 0xF4 && at[1] > 0x8F);
    return out_of_range ? 0 : length;
}

/* Names come from users' files, and may be any bytes. */
void print_json_string(FILE *out, const char *text)
{
    fputc('"', out);
    for (const unsigned char *at = (const unsigned char *)text; *at;) {
        const int length = character_length(at);
        if (*at == '"' || *at == '\\')
            fprintf(out, "\\%c", *at);
        else if (*at < ' ' || length == 0)
            fprintf(out, "\\u%04x", length ? *at : 0xFFFD);
        else
            fwrite(at, 1, (size_t)length, out);
        at += length ? length : 1;
    }
    fputc('"', out);
}

static void print_number(FILE *out, double number)
{
    fprintf(out, isfinite(number) ? "%.9g" : "null", number);
}

static void print_value(FILE *out, const snug_attr *field)
{
    switch (field->type) {
    case SNUG_ATTR_BOOL: fputs(field->integer ? "true" : "false", out); return;
    case SNUG_ATTR_INT: fprintf(out, "%" PRId64, field->integer); return;
    case SNUG_ATTR_FLOAT: print_number(out, field->real); return;
    case SNUG_ATTR_STRING: print_json_string(out, field->data); return;
    default: break;
    }
    fputc('[', out);
    for (int32_t i = 0; i < field->count; i++) {
        fputs(i ? ", " : "", out);
        if (field->type == SNUG_ATTR_INTS)
            fprintf(out, "%" PRId64, ((const int64_t *)field->data)[i]);
        else if (field->type == SNUG_ATTR_FLOATS)
            print_number(out, ((const double *)field->data)[i]);
        else
            print_json_string(out, field->type == SNUG_ATTR_STRINGS ? ((const char *const *)field->data)[i] : "");
    }
    fputc(']', out);
}

void print_json_event(FILE *out, const char *event, snug_attrs fields)
{
    fprintf(out, "{\"event\": \"%s\"", event);
    for (int32_t i = 0; i < fields.count; i++) {
        fprintf(out, ", \"%s\": ", fields.items[i].name);
        print_value(out, &fields.items[i]);
    }
    fputs("}\n", out);
    fflush(out);
}
