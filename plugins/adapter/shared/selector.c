#include "adapter/shared/selector.h"

#include "common/text.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

/* Keeps an expression that backtracks without end from holding up the plan. It then matches nothing. */
#define MATCH_LIMIT "(*LIMIT_MATCH=100000)"

static void compile(json_file *config, const char *key, const char *pattern, selector *out)
{
    json_t *limited = json_pack("s+", MATCH_LIMIT, pattern);
    int error = 0;
    PCRE2_SIZE offset = 0;
    if (json_went_well(config, limited))
        out->expression = pcre2_compile((PCRE2_SPTR)json_string_value(limited), PCRE2_ZERO_TERMINATED,
                                        PCRE2_ANCHORED | PCRE2_ENDANCHORED, &error, &offset, NULL);
    json_decref(limited);
    if (out->expression) {
        out->match = pcre2_match_data_create(1, NULL);
        json_went_well(config, out->match);
        return;
    }
    PCRE2_UCHAR reason[200] = {0};
    pcre2_get_error_message(error, reason, sizeof reason);
    json_refuse(config, key, "is no regular expression: %s. For name endings, give a list with no wildcards",
                (const char *)reason);
}

void selector_read(json_file *config, const char *key, selector *out)
{
    const json_t *given = json_member(config->root, key);
    *out = (selector){0};
    if (json_is_string(given)) {
        compile(config, key, json_string_value(given), out);
        return;
    }
    bool valid = !given || json_is_array(given);
    for (size_t i = 0; i < json_array_size(given); i++)
        valid &= json_is_string(json_array_get(given, i));
    if (!valid)
        json_refuse(config, key, "must be a list of names, or a regular expression");
    out->names = valid ? given : NULL;
}

void selector_close(selector *modules)
{
    pcre2_match_data_free(modules->match);
    pcre2_code_free(modules->expression);
}

bool module_ends_with(const char *module, const char *end)
{
    return ends_with(module, end) && (strlen(module) == strlen(end) || module[strlen(module) - strlen(end) - 1] == '.');
}

bool selector_takes(const selector *modules, const char *module)
{
    for (size_t i = 0; i < json_array_size(modules->names); i++)
        if (module_ends_with(module, json_string_value(json_array_get(modules->names, i))))
            return true;
    return modules->match &&
           pcre2_match(modules->expression, (PCRE2_SPTR)module, PCRE2_ZERO_TERMINATED, 0, 0, modules->match, NULL) >= 0;
}
