#include "arguments.h"

#include <stdio.h>
#include <string.h>

const char usage[] =
    "Snug trains a model inside the memory that you give it.\n"
    "\n"
    "Usage:\n"
    "  snug train MANIFEST [--resume]    train, and write the weights to output.dir\n"
    "      --profile                     time each kernel, and write a trace for Perfetto to --output\n"
    "                                    (default: trace.json)\n"
    "  snug eval MANIFEST                loss and metrics on data.eval\n"
    "  snug predict MANIFEST             write the model's answers to a file\n"
    "      --input PATH                  what to predict (default: data.predict, else data.eval)\n"
    "      --output FILE                 .csv, .npy or .safetensors, or - for CSV on standard output\n"
    "                                    (default: predictions.csv); FOLDER/ gets the masks of --input as PNG\n"
    "  snug generate MANIFEST            continue a text with a language model\n"
    "      --prompt TEXT                 how the text starts\n"
    "      --chat                        answer the prompt through the model's chat template; with no prompt,\n"
    "                                    hold a conversation\n"
    "      --system TEXT                 the chat's system message\n"
    "      --tokens COUNT                the most to add (default: 50, or 512 for a reply)\n"
    "      --temperature T, --seed N     sample the tokens (default: 0, which takes the likeliest)\n"
    "      --top-k K, --top-p P          sample among the likeliest alone, by default at a temperature of 1\n"
    "  snug export MANIFEST              write the trained model for other programs\n"
    "      --format FORMAT               huggingface (a whole folder), gguf or gguf-lora\n"
    "      --output PATH                 the new folder or file\n"
    "      --dtype TYPE                  float32, bfloat16, float16, or for gguf q8_0 or q4_0\n"
    "                                    (default: float16 for gguf, else float32)\n"
    "  snug report MANIFEST              write a page about the run in output.dir\n"
    "      --output FILE.html            (default: report.html)\n"
    "  snug data MANIFEST                show the first training samples as the model gets them\n"
    "      --count N                     how many (default: 3)\n"
    "  snug plan MANIFEST                show memory and time, without training\n"
    "      --tasks                       also list the weights, and every task with its kernel\n"
    "      --timeline                    with --json, also every action and tensor of the schedule\n"
    "      --report FILE.html            write a page about the plan\n"
    "      --largest-batch               find the largest batch that fits the budget\n"
    "  snug plan --graph GRAPH.json      run a checkpoint strategy on a bare graph\n"
    "  snug plugins [MANIFEST]           list the plugins and their options\n"
    "      --schema                      print a JSON Schema of the manifest instead, for editors\n"
    "  snug check PLUGIN                 test a plugin file, or an installed KIND_NAME, against its contract\n"
    "      --set OPTION=VALUE            give the plugin an option\n"
    "      --only CHECK                  run just that check, such as gradients\n"
    "      --timeout SECONDS             how long it may take over one thing before it has hung (default: 60)\n"
    "\n"
    "Options:\n"
    "  --set KEY=VALUE                   override a key of the manifest, such as optimizer.lr=0.01\n"
    "  --budget SIZE                     the same as --set memory.budget=SIZE\n"
    "  --weights FILE                    the same as --set weights=FILE, or an adapter's folder or snapshot;\n"
    "                                    without it, all but train and plan use those in output.dir\n"
    "  --json                            one JSON object a line on standard output\n"
    "  --help, --version\n"
    "\n"
    "Exit status: 0 done, 1 a failure while running, 2 bad input.\n";

enum { ANY_VERB = -1 };

typedef struct flag {
    const char *name;
    int verbs;
    size_t offset;
    bool takes_value;
} flag;

static const flag flags[] = {
    {"--set", ANY_VERB, 0, true},
    {"--budget", ANY_VERB, offsetof(arguments, budget), true},
    {"--weights", ANY_VERB, offsetof(arguments, weights), true},
    {"--input", VERB_PREDICT, offsetof(arguments, input), true},
    {"--output", VERB_PREDICT | VERB_TRAIN | VERB_EXPORT | VERB_REPORT, offsetof(arguments, output), true},
    {"--format", VERB_EXPORT, offsetof(arguments, format), true},
    {"--dtype", VERB_EXPORT, offsetof(arguments, dtype), true},
    {"--prompt", VERB_GENERATE, offsetof(arguments, prompt), true},
    {"--tokens", VERB_GENERATE, offsetof(arguments, tokens), true},
    {"--temperature", VERB_GENERATE, offsetof(arguments, temperature), true},
    {"--top-k", VERB_GENERATE, offsetof(arguments, top_k), true},
    {"--top-p", VERB_GENERATE, offsetof(arguments, top_p), true},
    {"--system", VERB_GENERATE, offsetof(arguments, system), true},
    {"--chat", VERB_GENERATE, offsetof(arguments, chat), false},
    {"--seed", VERB_GENERATE, offsetof(arguments, seed), true},
    {"--count", VERB_DATA, offsetof(arguments, count), true},
    {"--report", VERB_PLAN, offsetof(arguments, report), true},
    {"--graph", VERB_PLAN, offsetof(arguments, graph), true},
    {"--only", VERB_CHECK, offsetof(arguments, only), true},
    {"--timeout", VERB_CHECK, offsetof(arguments, timeout), true},
    {"--json", ANY_VERB, offsetof(arguments, json), false},
    {"--resume", VERB_TRAIN, offsetof(arguments, resume), false},
    {"--profile", VERB_TRAIN, offsetof(arguments, profile), false},
    {"--tasks", VERB_PLAN, offsetof(arguments, tasks), false},
    {"--timeline", VERB_PLAN, offsetof(arguments, timeline), false},
    {"--largest-batch", VERB_PLAN, offsetof(arguments, largest_batch), false},
    {"--schema", VERB_PLUGINS, offsetof(arguments, schema), false},
    {"--help", ANY_VERB, offsetof(arguments, help), false},
    {"-h", ANY_VERB, offsetof(arguments, help), false},
    {"--version", ANY_VERB, offsetof(arguments, version), false},
};

static const flag *find_flag(const char *word)
{
    const size_t length = strcspn(word, "=");
    for (size_t i = 0; i < sizeof flags / sizeof *flags; i++)
        if (strlen(flags[i].name) == length && strncmp(word, flags[i].name, length) == 0)
            return word[length] && !flags[i].takes_value ? NULL : &flags[i];
    return NULL;
}

static verb find_verb(const char *word)
{
    static const char *const names[] = {"train",    "eval",  "predict", "plan", "plugins",
                                        "generate", "check", "export",  "data", "report"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (strcmp(word, names[i]) == 0)
            return (verb)(1 << i);
    return VERB_NONE;
}

static const char *subject_of(verb given)
{
    return given == VERB_CHECK ? "plugin" : "manifest";
}

#define REFUSE(...) (snprintf(error, capacity, __VA_ARGS__), false)

bool arguments_parse(int count, char **words, arguments *out, char *error, size_t capacity)
{
    *out = (arguments){.sets = words};
    for (int i = 1; i < count; i++)
        out->json |= strcmp(words[i], "--json") == 0;
    for (int i = 1; i < count; i++) {
        char *word = words[i];
        if (word[0] != '-' && out->verb == VERB_NONE) {
            out->verb = find_verb(word);
            out->help |= strcmp(word, "help") == 0;
            if (out->verb == VERB_NONE && !out->help)
                return REFUSE(
                    "unknown command \"%s\"; the commands are train, eval, predict, generate, export, data, plan, "
                    "report, plugins and check",
                    word);
            continue;
        }
        if (word[0] != '-') {
            if (out->manifest)
                return REFUSE("expected one %s, but \"%s\" follows \"%s\"", subject_of(out->verb), word, out->manifest);
            out->manifest = word;
            continue;
        }
        const flag *known = find_flag(word);
        if (!known || (known->verbs != ANY_VERB && !(known->verbs & out->verb)))
            return REFUSE("%s is no option of this command; see snug --help", word);
        if (!known->takes_value) {
            *(bool *)((char *)out + known->offset) = true;
            continue;
        }
        char *value = strchr(word, '=') ? strchr(word, '=') + 1 : i + 1 < count ? words[++i] : NULL;
        if (!value || (known == flags && !strchr(value, '=')))
            return REFUSE("%s needs %s", known->name, known == flags ? "KEY=VALUE" : "a value");
        if (known == flags)
            out->sets[out->set_count++] = value;
        else
            *(const char **)((char *)out + known->offset) = value;
    }
    if (out->help || out->version)
        return true;
    if (out->verb == VERB_NONE)
        return REFUSE("give a command; see snug --help");
    if (out->verb == VERB_TRAIN && out->output && !out->profile)
        return REFUSE("--output names the trace of --profile; the weights go to --set output.dir=FOLDER");
    out->writes_masks =
        out->verb == VERB_PREDICT && out->output && *out->output && out->output[strlen(out->output) - 1] == '/';
    if (out->writes_masks && !out->input)
        return REFUSE("--output %s is a folder for masks, which needs --input with the pictures", out->output);
    if (out->verb == VERB_REPORT && out->output && !strstr(out->output, ".htm"))
        return REFUSE("--output %s: the name must end in .html", out->output);
    if (out->verb == VERB_EXPORT && (!out->format || !out->output || !out->output[0] || strcmp(out->output, "-") == 0))
        return REFUSE("export needs --format FORMAT and --output PATH; see snug --help");
    return out->manifest || out->graph || out->verb == VERB_PLUGINS ||
           REFUSE("give a %s; see snug --help", subject_of(out->verb));
}
