#include "display.h"

#include "transfers.h"

#include <inttypes.h>
#include <math.h>
#include <sys/ioctl.h>
#include <time.h>

#define INTEGER(name) snug_attr_int(fields, name)
#define REAL(name) snug_attr_float(fields, name)
#define TEXT(name) text_of(fields, name)

enum { SECONDS_BETWEEN_LINES = 2, LONGEST_BAR = 30, MOST_CONFUSED = 10 };

static const char *text_of(snug_attrs fields, const char *name)
{
    const char *text = snug_attr_string(fields, name);
    return text ? text : "";
}

label size_label(int64_t bytes)
{
    label out;
    const bool large = bytes >= 1 << 20;
    snprintf(out.text, sizeof out.text, "%.1f %s", (double)bytes / (large ? 1 << 20 : 1 << 10), large ? "MiB" : "KiB");
    return out;
}

static label time_label(double seconds)
{
    label out;
    const long whole = lround(fmin(seconds, 1e9));
    if (whole >= 3600)
        snprintf(out.text, sizeof out.text, "%ld:%02ld:%02ld", whole / 3600, whole / 60 % 60, whole % 60);
    else
        snprintf(out.text, sizeof out.text, "%ld:%02ld", whole / 60, whole % 60);
    return out;
}

double now_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void draw_bar(display *screen, const char *line, double share)
{
    struct winsize window = {0};
    const int columns = ioctl(fileno(screen->out), TIOCGWINSZ, &window) == 0 && window.ws_col ? window.ws_col : 80;
    const int room = columns - (int)strlen(line) - 4, width = share < 0 || room < 5 ? 0
                                                              : room < LONGEST_BAR  ? room
                                                                                    : LONGEST_BAR;
    fputs(width ? "\r[" : "\r", screen->out);
    for (int i = 0; i < width; i++)
        fputc(i < lround(share * width) ? '=' : ' ', screen->out);
    fprintf(screen->out, "%s%.*s\033[K", width ? "] " : "", columns - 1, line);
    screen->bar_is_open = true;
}

static void show_step(display *screen, snug_attrs fields)
{
    const int64_t step = INTEGER("step"), steps = INTEGER("steps");
    screen->steps++;
    screen->loss_sum += REAL("loss");
    screen->milliseconds += REAL("step_ms");
    screen->samples += (double)INTEGER("samples");
    const double now = now_seconds();
    if (step != steps && now - screen->shown_at < (screen->terminal ? 0.2 : SECONDS_BETWEEN_LINES))
        return;
    char line[200], total[32] = "", left[64] = "";
    if (steps >= step) {
        snprintf(total, sizeof total, "/%" PRId64, steps);
        snprintf(left, sizeof left, "  %s left",
                 time_label((double)(steps - step) * screen->milliseconds / screen->steps / 1e3).text);
    }
    const double rate = screen->samples / screen->milliseconds * 1e3;
    snprintf(line, sizeof line, "step %" PRId64 "%s  loss %.4f  %.*f samples/s%s%s", step, total,
             screen->loss_sum / screen->steps, rate < 100, rate, left, INTEGER("skipped") ? "  (skipped)" : "");
    if (screen->terminal)
        draw_bar(screen, line, steps >= step ? (double)step / (double)steps : -1);
    else
        fprintf(screen->out, "%s\n", line);
    screen->shown_at = now;
    screen->steps = screen->loss_sum = screen->milliseconds = screen->samples = 0;
}

static void show_disks(FILE *out, step_transfers step)
{
    if (!step.read_bytes)
        return;
    fprintf(out, "\nThe kernels take a predicted %.2f s. With transfers that no cache serves, a step takes:\n",
            step.compute_ms / 1e3);
    for (const disk_kind *disk = disk_kinds; disk < disk_kinds + DISK_KINDS; disk++)
        fprintf(out, "%9.0f MB/s  %.2f to %.2f s (%s)\n", disk->megabytes_a_second, quickest_step_ms(&step, disk) / 1e3,
                slowest_step_ms(&step, disk) / 1e3, disk->name);
}

static void show_plan(display *screen, snug_attrs fields)
{
    FILE *out = screen->out;
    fprintf(out, "%" PRId64 " of %" PRId64 " parameters train, in %s on %s (%" PRId64 " threads); batch %" PRId64,
            INTEGER("trained_parameters"), INTEGER("parameters"), TEXT("precision"), TEXT("device"), INTEGER("threads"),
            INTEGER("batch"));
    if (INTEGER("micro_batch") < INTEGER("batch"))
        fprintf(out, " in micro-batches of %" PRId64, INTEGER("micro_batch"));
    fprintf(out, "; peak memory %s", size_label(INTEGER("peak_bytes")).text);
    if (INTEGER("ranks") > 1)
        fprintf(out, " on the largest of %" PRId64 " ranks", INTEGER("ranks"));
    fputc('\n', out);
    if (!screen->whole_plan)
        return;
    if (INTEGER("ranks") > 1)
        fputs("\nOn the first rank, but for the peaks:", out);
    static const char *const rows[][2] = {
        {"weight_bytes", "weights and buffers"},
        {"optimizer_bytes", "optimizer and scaler"},
        {"gradient_sum_bytes", "sums over micro-batches"},
        {"data_bytes", "data and staged batches"},
        {"plan_bytes", "the graph and its plans"},
        {"arena_bytes", "activations, gradients and workspace"},
        {"peak_bytes", "peak, in all"},
        {"budget_bytes", "budget"},
        {"unconstrained_bytes", "with nothing recomputed or offloaded"},
        {"offloaded_bytes", "offloaded, outside the budget"},
        {"fetched_weight_bytes", "weights that are fetched as needed, outside the budget"},
        {"read_bytes", "read from files or a store in each step"},
        {"written_bytes", "written to a store in each step"},
    };
    fputc('\n', out);
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++)
        if (INTEGER(rows[i][0]))
            fprintf(out, "%14s  %s\n", size_label(INTEGER(rows[i][0])).text, rows[i][1]);
    fprintf(out,
            "\nStrategy %s runs %" PRId64 " tasks and recomputes %" PRId64
            ", for a predicted %.1f%% more time. Planning took %.0f ms.\n",
            TEXT("checkpoint"), INTEGER("tasks"), INTEGER("recomputed_tasks"), REAL("extra_time") * 100,
            REAL("plan_ms"));
    if (INTEGER("backward_passes") > 1)
        fputs("A first backward pass finds the gradients' norm, so that a second can update each weight early.\n", out);
    show_disks(out, transfers_of_plan(fields));
    if (INTEGER("reference_tasks") && !screen->every_task)
        fprintf(out, "\nLeft on the plain reference kernels:\n");
    if (INTEGER("host_tasks") && !screen->every_task)
        fprintf(out, "\nRun on the host, with copies to and from the device:\n");
}

static void show_rank(display *screen, snug_attrs fields)
{
    if (!screen->whole_plan)
        return;
    if (INTEGER("rank") == 0)
        fputs("\n  rank  data  stage  tensor          peak       weights  sends a step: activations, gradients\n",
              screen->out);
    fprintf(screen->out, "%6" PRId64 "%6" PRId64 "%7" PRId64 "%8" PRId64 "%14s%14s%27s%11s\n", INTEGER("rank"),
            INTEGER("data"), INTEGER("pipeline"), INTEGER("tensor"), size_label(INTEGER("peak_bytes")).text,
            size_label(INTEGER("weight_bytes")).text, size_label(INTEGER("activation_traffic_bytes")).text,
            size_label(INTEGER("gradient_traffic_bytes")).text);
}

static void show_task(display *screen, snug_attrs fields)
{
    if (screen->every_task || strcmp(TEXT("plugin"), "reference") == 0 || strcmp(TEXT("plugin"), "host") == 0)
        fprintf(screen->out, "%6" PRId64 "  %-8s %-20s %-9s %-22s %9.3f ms  %-28s %s\n", INTEGER("task"), TEXT("phase"),
                TEXT("op"), TEXT("plugin"), TEXT("kernel"), REAL("predicted_ms"), TEXT("output"), TEXT("name"));
}

static void show_weight(display *screen, snug_attrs fields)
{
    const snug_attr *shape = snug_attr_get(fields, "shape");
    fprintf(screen->out, "  %-7s %s [", TEXT("role"), TEXT("name"));
    for (int32_t i = 0; i < shape->count; i++)
        fprintf(screen->out, "%s%" PRId64, i ? ", " : "", ((const int64_t *)shape->data)[i]);
    fputc(']', screen->out);
    if (strcmp(TEXT("residence"), "device") != 0)
        fprintf(screen->out, ", fetched from %s", strcmp(TEXT("residence"), "file") == 0 ? "its file" : "a store");
    if (INTEGER("sharded"))
        fputs(", sharded", screen->out);
    if (INTEGER("stage") >= 0)
        fprintf(screen->out, ", in stage %" PRId64, INTEGER("stage"));
    if (INTEGER("cut_axis") >= 0)
        fprintf(screen->out, ", split along axis %" PRId64, INTEGER("cut_axis"));
    fputc('\n', screen->out);
}

static void show_eval(display *screen, snug_attrs fields)
{
    fprintf(screen->out, "eval: loss %.4f", REAL("loss"));
    if (!isnan(REAL("accuracy")))
        fprintf(screen->out, "  accuracy %.2f%%", REAL("accuracy") * 100);
    for (const snug_attr *field = fields.items + 2; field < fields.items + fields.count; field++)
        if (field->type == SNUG_ATTR_FLOAT)
            fprintf(screen->out, "  %s %.4g", field->name, field->real);
    fprintf(screen->out, "  (%" PRId64 " samples)\n", INTEGER("samples"));
}

static void show_class(display *screen, snug_attrs fields)
{
    const snug_attr *predicted = snug_attr_get(fields, "predicted");
    const bool has_iou = snug_attr_get(fields, "iou")->type;
    const int32_t columns = predicted->count <= MOST_CONFUSED ? predicted->count : 0;
    if (!screen->has_class_header) {
        fprintf(screen->out, "%-26s %9s %9s %7s %7s%s%s", "class", "samples", "precision", "recall", "f1",
                has_iou ? "     iou" : "", columns ? "  predicted as" : "");
        for (int32_t i = 0; i < columns; i++)
            fprintf(screen->out, " %*d", i ? 7 : 1, i);
        fputc('\n', screen->out);
    }
    screen->has_class_header = true;
    fprintf(screen->out, "%-5" PRId64 " %-20s %9" PRId64 " %9.4f %7.4f %7.4f", INTEGER("class"), TEXT("name"),
            INTEGER("samples"), REAL("precision"), REAL("recall"), REAL("f1"));
    if (has_iou)
        fprintf(screen->out, " %7.4f", REAL("iou"));
    for (int32_t i = 0; i < columns; i++)
        fprintf(screen->out, " %*.0f", i ? 7 : 15, ((const double *)predicted->data)[i]);
    fputc('\n', screen->out);
}

static void show_swap(display *screen, snug_attrs fields)
{
    fprintf(screen->out, "swapped after step %" PRId64 "; peak memory %s\n", INTEGER("after_step"),
            size_label(INTEGER("peak_bytes")).text);
}

static void show_device(display *screen, snug_attrs fields)
{
    fprintf(screen->out, "%s: the driver, its libraries and other programs hold %s outside the budget; %s is free\n",
            TEXT("model"), size_label(INTEGER("overhead_bytes")).text, size_label(INTEGER("free_bytes")).text);
}

static void show_file(display *screen, snug_attrs fields)
{
    fprintf(screen->out, "wrote %s\n", TEXT("path"));
}

static void show_plugin(display *screen, snug_attrs fields)
{
    fprintf(screen->out, "%s %s: %s\n", TEXT("kind"), TEXT("name"), TEXT("summary"));
}

static void show_option(display *screen, snug_attrs fields)
{
    fprintf(screen->out, "    %-18s %s (%s", TEXT("name"), TEXT("help"),
            TEXT("choices")[0] ? TEXT("choices") : TEXT("type"));
    if (TEXT("default")[0])
        fprintf(screen->out, "; default %s", TEXT("default"));
    fputs(INTEGER("required") ? "; required)\n" : ")\n", screen->out);
}

static void show_schema(display *screen, snug_attrs fields)
{
    fprintf(screen->out, "%s\n", TEXT("text"));
}

static void show_numbers(FILE *out, const snug_attr *list)
{
    enum { MOST_SHOWN = 12 };
    fprintf(out, "  %s:", list->name);
    for (int32_t i = 0; i < list->count && i < MOST_SHOWN; i++) {
        if (list->type == SNUG_ATTR_INTS)
            fprintf(out, " %" PRId64, ((const int64_t *)list->data)[i]);
        else
            fprintf(out, " %.6g", ((const double *)list->data)[i]);
    }
    fprintf(out, list->count > MOST_SHOWN ? " ... (%d values)\n" : "\n", list->count);
}

/* A control character of the data must not reach a terminal. */
static void show_sample_text(const display *screen, const char *text)
{
    fputs("  ", screen->out);
    for (; *text; text++) {
        const bool is_mark = strncmp(text, "«", 2) == 0 || strncmp(text, "»", 2) == 0;
        if (is_mark && screen->terminal)
            fputs(text[1] == "«"[1] ? "\033[1;32m" : "\033[0m", screen->out);
        if (*text == '\n')
            fputs("\n  ", screen->out);
        else
            fprintf(screen->out, ((uint8_t)*text < ' ' && *text != '\t') || *text == 0x7F ? "\\x%02x" : "%c", *text);
    }
    fputs(screen->terminal ? "\033[0m\n" : "\n", screen->out);
}

/* A text stands for the lists that have a number for each of its tokens. */
static void show_sample(display *screen, snug_attrs fields)
{
    const char *text = snug_attr_string(fields, "text");
    const int32_t tokens = text ? fields.items[0].count : -1;
    fprintf(screen->out, "%sSample %" PRId64, INTEGER("sample") > 1 ? "\n" : "", INTEGER("sample"));
    fprintf(screen->out, *TEXT("source") ? " (%s)" : "%s", TEXT("source"));
    fprintf(screen->out,
            !text                ? "\n"
            : INTEGER("targets") ? ": %d tokens in, and %" PRId64 " «marked» ones in the loss\n"
                                 : ": %d tokens\n",
            tokens, INTEGER("targets"));
    if (text)
        show_sample_text(screen, text);
    for (const snug_attr *list = fields.items; list < fields.items + fields.count; list++)
        if ((list->type == SNUG_ATTR_INTS || list->type == SNUG_ATTR_FLOATS) && list->count != tokens)
            show_numbers(screen->out, list);
}

static void show_broken_plugin(display *screen, snug_attrs fields)
{
    fprintf(screen->out, "cannot load %s: %s\n", TEXT("path"), TEXT("message"));
}

static void show_largest_batch(display *screen, snug_attrs fields)
{
    fprintf(screen->out,
            "The largest batch that fits is %" PRId64 ": peak memory %s, for a predicted %.1f%% more time.\n",
            INTEGER("batch"), size_label(INTEGER("peak_bytes")).text, REAL("extra_time") * 100);
}

static void show_schedule(display *screen, snug_attrs fields)
{
    const snug_attr *order = snug_attr_get(fields, "order");
    fprintf(screen->out, "peak %" PRId64 " of %" PRId64 " bytes, for %.2f%% more cost\norder:", INTEGER("peak_bytes"),
            INTEGER("unconstrained_bytes"), REAL("extra_time") * 100);
    for (int32_t i = 0; i < order->count; i++)
        fprintf(screen->out, " %" PRId64, ((const int64_t *)order->data)[i]);
    fputc('\n', screen->out);
}

static void show_profile(display *screen, snug_attrs fields)
{
    if (INTEGER("row") == 0)
        fputs("\n  ms/step  share  predicted   calls  GFLOP/s    GB/s   tasks  serial ms  operator and kernel\n",
              screen->out);
    fprintf(screen->out, "%9.3f %5.1f%% %10.3f %7.0f %8.1f %7.1f %7.0f %10.3f  %s: %s\n", REAL("ms"),
            REAL("share") * 100, REAL("predicted_ms"), REAL("calls"), REAL("gflops"), REAL("gbytes"), REAL("tasks"),
            REAL("serial_ms"), TEXT("op"), TEXT("kernel"));
}

static void show_scaling(display *screen, snug_attrs fields)
{
    fprintf(screen->out,
            "%.2f%% of a step is serial, %.2f%% outside kernels. Its tasks keep at most %.1f cores busy.\n",
            REAL("serial_share") * 100, REAL("outside_share") * 100, REAL("parallelism"));
}

void display_finish(display *screen)
{
    if (screen->bar_is_open)
        fputc('\n', screen->out);
    screen->bar_is_open = false;
    fflush(screen->out);
}

void display_event(display *screen, const char *event, snug_attrs fields)
{
    static const struct {
        const char *event;
        void (*show)(display *, snug_attrs);
    } views[] = {
        {"step", show_step},
        {"plan", show_plan},
        {"rank", show_rank},
        {"task", show_task},
        {"weight", show_weight},
        {"eval", show_eval},
        {"sample", show_sample},
        {"class", show_class},
        {"swap", show_swap},
        {"device", show_device},
        {"snapshot", show_file},
        {"weights", show_file},
        {"file", show_file},
        {"plugin", show_plugin},
        {"option", show_option},
        {"schema", show_schema},
        {"broken_plugin", show_broken_plugin},
        {"largest_batch", show_largest_batch},
        {"schedule", show_schedule},
        {"profile", show_profile},
        {"scaling", show_scaling},
    };
    if (strcmp(event, "step") != 0)
        display_finish(screen);
    if (strcmp(event, "error") == 0 || strcmp(event, "log") == 0)
        fprintf(stderr, "snug: %s: %s\n", TEXT("level")[0] ? TEXT("level") : "error", TEXT("message"));
    if (screen->json)
        print_json_event(screen->out, event, fields);
    for (size_t i = 0; i < sizeof views / sizeof *views && !screen->json; i++)
        if (strcmp(event, views[i].event) == 0)
            views[i].show(screen, fields);
    fflush(screen->out);
}
