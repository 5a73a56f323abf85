/* The report's two charts, as inline SVG that the page's style sheet colours. */
#include "html.h"
#include "report.h"

#include <math.h>

enum { WIDTH = 960, LEFT = 64, RIGHT = 940, TOP = 28, COLUMNS = RIGHT - LEFT, MOST_TICKS = 7 };

typedef struct axis {
    double most; /* the axis starts at 0 */
    double unit; /* of its labels */
    const char *title;
} axis;

typedef struct chart {
    FILE *out;
    axis across, up;
    int bottom;
} chart;

static double x_of(const chart *plot, double value)
{
    return LEFT + COLUMNS * value / plot->across.most;
}

static double y_of(const chart *plot, double value)
{
    return plot->bottom - (plot->bottom - TOP) * value / plot->up.most;
}

static axis memory_axis(int64_t most)
{
    const bool large = most >= 4 << 20;
    return (axis){fmax(1.06 * (double)most, 1), large ? 1 << 20 : 1 << 10, large ? "memory, MiB" : "memory, KiB"};
}

/* In the axis's unit. */
static double tick_spacing(axis line)
{
    return html_tick_spacing(line.most / line.unit / MOST_TICKS);
}

/* Opens the picture and draws its grid. The labels of the horizontal axis lie `gap` below the plot. */
static void open_chart(const chart *plot, const char *description, int gap)
{
    FILE *out = plot->out;
    fprintf(out, "<svg viewBox='0 0 %d %d' role='img' aria-label='%s'>\n", WIDTH, plot->bottom + gap + 42, description);
    const double rise = tick_spacing(plot->up), run = tick_spacing(plot->across);
    for (int tick = 0; tick * rise * plot->up.unit <= plot->up.most; tick++) {
        const double y = y_of(plot, tick * rise * plot->up.unit);
        fprintf(out, "<path class='grid' d='M%d %.1fH%d'/><text x='%d' y='%.1f' text-anchor='end'>%g</text>\n", LEFT, y,
                RIGHT, LEFT - 8, y + 4, tick * rise);
    }
    for (int tick = 0; tick * run * plot->across.unit <= plot->across.most; tick++)
        fprintf(out, "<text x='%.1f' y='%d' text-anchor='middle'>%g</text>\n",
                x_of(plot, tick * run * plot->across.unit), plot->bottom + gap + 18, tick * run);
    fprintf(out, "<text x='4' y='14'>%s</text><text x='%d' y='%d' text-anchor='end'>%s</text>\n", plot->up.title, RIGHT,
            plot->bottom + gap + 37, plot->across.title);
}

static int column_of(const chart *plot, double milliseconds)
{
    return (int)fmin(x_of(plot, milliseconds) - LEFT, COLUMNS - 1);
}

/* What each column of the picture shows: the fullest of the tasks that run then, so that no peak is lost. */
typedef struct column {
    const report_step *fullest;
    double repeating, transferring; /* the share of its time */
} column;

static void fill_columns(const chart *plot, const report *page, column *columns)
{
    for (const report_step *step = page->steps.items; step < page->steps.items + page->steps.count; step++) {
        const double end = step->start + step->milliseconds;
        for (int at = column_of(plot, step->start); at <= column_of(plot, end); at++) {
            const double share = fmin(x_of(plot, end) - LEFT, at + 1) - fmax(x_of(plot, step->start) - LEFT, at);
            columns[at].repeating += step->repeat ? share : 0;
            columns[at].transferring += step->transfer ? share : 0;
            if (!step->transfer && (!columns[at].fullest || step->total > columns[at].fullest->total))
                columns[at].fullest = step;
        }
    }
    /* While tasks wait for a transfer, memory stays as it was. */
    for (int at = 0; at < COLUMNS; at++)
        if (!columns[at].fullest)
            columns[at].fullest = at > 0 ? columns[at - 1].fullest : page->steps.items;
}

/* The area under one category and all below it. */
static void draw_layer(const chart *plot, const column *columns, int top)
{
    fprintf(plot->out, "<path class='c%d' d='M%d %d", top, LEFT, plot->bottom);
    for (int at = 0, drawn = plot->bottom; at < COLUMNS; at++) {
        int64_t bytes = 0;
        for (int kind = 0; kind <= top; kind++)
            bytes += columns[at].fullest->bytes[kind];
        const int y = (int)lround(y_of(plot, (double)bytes));
        if (y != drawn)
            fprintf(plot->out, "H%dV%d", LEFT + at, drawn = y);
    }
    fprintf(plot->out, "H%dV%dZ'/>\n", RIGHT, plot->bottom);
}

static void draw_strip(const chart *plot, const column *columns, bool transfers)
{
    const int y = plot->bottom + (transfers ? 34 : 18);
    fprintf(plot->out, "<text x='%d' y='%d' text-anchor='end'>%s</text><path class='c%d' d='", LEFT - 8, y - 2,
            transfers ? "offload" : "rerun", transfers ? OPTIMIZER_STATE : RESTORED_ACTIVATIONS);
    for (int at = 0; at < COLUMNS; at++) {
        const int height = (int)ceil(12 * fmin(transfers ? columns[at].transferring : columns[at].repeating, 1));
        if (height > 0)
            fprintf(plot->out, "M%d %dh1v-%dh-1Z", LEFT + at, y, height);
    }
    fputs("'/>\n", plot->out);
}

void report_print_memory_chart(FILE *out, const report *page)
{
    double end = 1e-6, turn = 0;
    bool repeats = false, transfers = false;
    for (const report_step *step = page->steps.items; step < page->steps.items + page->steps.count; step++) {
        end = fmax(end, step->start + step->milliseconds);
        repeats |= step->repeat;
        transfers |= step->transfer;
        if (page->tasks.items[step->task].forward && !step->repeat && !step->transfer && step->milliseconds > end / 1e3)
            turn = step->start + step->milliseconds;
    }
    const bool shows_budget = page->budget > 0 && page->budget <= 2 * page->planned.bytes;
    const chart plot = {
        out, {end, 1, "predicted time, ms"}, memory_axis(shows_budget ? page->budget : page->planned.bytes), 330};
    column columns[COLUMNS] = {0};
    fill_columns(&plot, page, columns);
    open_chart(&plot, "Memory over the step, by category", transfers ? 36 : repeats ? 20 : 0);
    for (int kind = CATEGORIES - 1; kind >= 0; kind--)
        draw_layer(&plot, columns, kind);
    if (repeats)
        draw_strip(&plot, columns, false);
    if (transfers)
        draw_strip(&plot, columns, true);
    fprintf(out, "<path class='rule' d='M%.1f %dV%d'/><text x='%.1f' y='%d'>backward pass</text>\n", x_of(&plot, turn),
            TOP - 10, plot.bottom, x_of(&plot, turn) + 6, TOP - 2);
    if (shows_budget)
        fprintf(out, "<path class='limit' d='M%d %.1fH%d'/><text x='%d' y='%.1f' text-anchor='end'>budget</text>\n",
                LEFT, y_of(&plot, (double)page->budget), RIGHT, RIGHT, y_of(&plot, (double)page->budget) - 5);
    fputs("</svg>\n", out);
}

static void draw_point(const chart *plot, report_point point, const char *style, int radius)
{
    fprintf(plot->out, "<circle class='%s' cx='%.1f' cy='%.1f' r='%d'><title>%.1f MiB, %+.1f%%</title></circle>\n",
            style, x_of(plot, (double)point.bytes), y_of(plot, fmax(point.extra_time, 0)), radius,
            (double)point.bytes / (1 << 20), 100 * point.extra_time);
}

void report_print_curve(FILE *out, const report *page)
{
    report_point most = page->planned;
    for (int32_t i = 0; i < page->curve.count; i++) {
        most.bytes = page->curve.items[i].bytes > most.bytes ? page->curve.items[i].bytes : most.bytes;
        most.extra_time = fmax(most.extra_time, page->curve.items[i].extra_time);
    }
    const chart plot = {out, memory_axis(most.bytes), {fmax(1.1 * most.extra_time, 0.01), 0.01, "extra time, %"}, 260};
    open_chart(&plot, "Extra time against memory", 0);
    fputs("<polyline class='curve' points='", out);
    for (int32_t i = 0; i < page->curve.count; i++)
        fprintf(out, "%.1f,%.1f ", x_of(&plot, (double)page->curve.items[i].bytes),
                y_of(&plot, fmax(page->curve.items[i].extra_time, 0)));
    fputs("'/>\n", out);
    for (int32_t i = 0; i < page->curve.count; i++)
        draw_point(&plot, page->curve.items[i], "point", 4);
    draw_point(&plot, page->planned, "here", 6);
    const double x = x_of(&plot, (double)page->planned.bytes);
    fprintf(out, "<text x='%.1f' y='%.1f' text-anchor='%s'>this plan</text></svg>\n", x,
            y_of(&plot, fmax(page->planned.extra_time, 0)) - 12, x > RIGHT - 80 ? "end" : "start");
}
