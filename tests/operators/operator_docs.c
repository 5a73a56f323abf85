/* operator_docs PLUGIN PAGE [--write]: checks, or rewrites, the part of the page that follows its marker. */
#include "support/harness.h"

#include <dlfcn.h>
#include <snug/operator.h>
#include <stdio.h>
#include <stdlib.h>

static const char marker[] = "<!-- The rest is generated: build the target update_operator_docs. -->\n";

/* Each family is known by its first operator. */
static const char *title_of(const snug_operator *family)
{
    static const char *const titles[][2] = {{"reshape", "Views"},
                                            {"copy", "Movement"},
                                            {"gather", "Indexing"},
                                            {"neg", "Element-wise, one input"},
                                            {"add", "Element-wise, with broadcasting"},
                                            {"silu", "Activations and dropout"},
                                            {"sum", "Reductions"},
                                            {"matmul", "Matrix product"},
                                            {"dequantize", "Quantised weights"},
                                            {"conv", "Convolution"},
                                            {"max_pool", "Pools"},
                                            {"grid_sample", "Sampling"},
                                            {"softmax", "Softmax and cross-entropy"},
                                            {"layer_norm", "Normalisation"},
                                            {"attention", "Attention"},
                                            {"recurrence", "Recurrent layers"},
                                            {"sgd_update", "Optimizer updates"},
                                            {"all_reduce", "Collectives"}};
    for (size_t i = 0; i < sizeof titles / sizeof *titles; i++)
        if (strcmp(titles[i][0], family->name) == 0)
            return titles[i][1];
    return family->name;
}

static void print_operator(FILE *page, const snug_operator *op)
{
    static const char *const classes[] = {"float32", "follows", "low"};
    const char *arrow = strstr(op->signature, " -> ");
    fprintf(page, "| `%s(%.*s)%s` | %s |", op->name, (int)(arrow - op->signature), op->signature, arrow, op->summary);
    for (const snug_option *row = op->attributes; row && row->name; row++)
        fprintf(page, "%s `%s`", row == op->attributes ? "" : ",", row->name);
    fprintf(page, " | %s", classes[op->precision]);
    for (int input = 0, listed = 0; input < op->max_inputs; input++)
        if (op->float32_inputs >> input & 1U)
            fprintf(page, "%s %d", listed++ ? "," : "; float32 inputs:", input);
    fprintf(page, "%s%s%s%s%s |\n", op->view ? "; view" : "", op->decompose ? "; composite" : "",
            op->traits & SNUG_OP_MIXES_SAMPLES ? "; mixes samples" : "",
            op->traits & SNUG_OP_COLLECTIVE ? "; collective" : "",
            op->split                          ? "; splits"
            : op->traits & SNUG_OP_ELEMENTWISE ? "; element-wise"
                                               : "");
}

static bool has_attribute(const snug_operator *op, const snug_option *wanted)
{
    for (const snug_option *row = op->attributes; row && row->name; row++)
        if (strcmp(row->name, wanted->name) == 0 && strcmp(row->help, wanted->help) == 0)
            return true;
    return false;
}

/* Once for the family, at the first operator that has it. */
static void print_attribute(FILE *page, const snug_operator *family, const snug_operator *owner, const snug_option *row)
{
    static const char *const types[] = {"", "bool", "int", "float", "string", "ints", "floats", "strings"};
    bool ambiguous = false;
    for (const snug_operator *op = family; op->name; op++) {
        if (op < owner && has_attribute(op, row))
            return;
        for (const snug_option *other = op->attributes; other && other->name; other++)
            ambiguous |= strcmp(other->name, row->name) == 0 && strcmp(other->help, row->help) != 0;
    }
    fprintf(page, "- `%s`", row->name);
    for (const snug_operator *op = owner; ambiguous && op->name; op++)
        if (has_attribute(op, row))
            fprintf(page, "%s `%s`", op == owner ? " of" : ",", op->name);
    fprintf(page, " (%s, %s%s): %s.", types[row->type],
            row->fallback                       ? "default "
            : row->flags & SNUG_OPTION_REQUIRED ? "required"
                                                : "optional",
            row->fallback ? row->fallback : "", row->help);
    if (row->choices)
        fprintf(page, " One of `%s`.", row->choices);
    fputc('\n', page);
}

static void print_family(FILE *page, const snug_operator *family)
{
    fprintf(page, "\n## %s\n\n| Operator | Computes | Attributes | Class and traits |\n| --- | --- | --- | --- |\n",
            title_of(family));
    bool any_attributes = false;
    for (const snug_operator *op = family; op->name; op++) {
        print_operator(page, op);
        any_attributes |= op->attributes != NULL;
    }
    fputs(any_attributes ? "\n" : "", page);
    for (const snug_operator *op = family; op->name; op++)
        for (const snug_option *row = op->attributes; row && row->name; row++)
            print_attribute(page, family, op, row);
}

static int refuse(const char *path, const char *reason)
{
    fprintf(stderr, "%s: %s\n", path, reason);
    return EXIT_FAILURE;
}

static int check_or_write(const char *path, const char *old, const char *fresh, bool write)
{
    if (strcmp(old, fresh) == 0)
        return EXIT_SUCCESS;
    if (!write)
        return refuse(path, "stale; build the target update_operator_docs");
    FILE *file = fopen(path, "w");
    const bool written = file && fputs(fresh, file) >= 0;
    return file && fclose(file) == 0 && written ? EXIT_SUCCESS : refuse(path, "cannot be written");
}

int main(int argc, char **argv)
{
    if (argc < 3)
        return refuse(argv[0], "needs a plugin and a page");
    void *library = dlopen(argv[1], RTLD_NOW), *symbol = library ? dlsym(library, "snug_plugin_main") : NULL;
    if (!symbol)
        return refuse(argv[1], dlerror());
    const snug_plugin *(*plugin_main)(void);
    memcpy(&plugin_main, &symbol, sizeof symbol);
    const snug_operators *operators = plugin_main()->entries[0]->table;

    char *old = read_whole_file(argv[2], NULL), *fresh = NULL;
    size_t length;
    const char *mark = strstr(old, marker);
    FILE *page = open_memstream(&fresh, &length);
    if (!page)
        abort();
    fprintf(page, "%.*s%s", (int)(mark ? (size_t)(mark - old) : strlen(old)), old, marker);
    for (const snug_operator *const *family = operators->tables; *family; family++)
        print_family(page, *family);
    fclose(page);
    const int status = check_or_write(argv[2], old, fresh, argc > 3 && strcmp(argv[3], "--write") == 0);
    free(old);
    free(fresh);
    return status;
}
