#include "curves.h"

#include "../html.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { WIDTH = 460, HEIGHT = 230, LEFT = 58, RIGHT = 444, TOP = 30, BOTTOM = 196, MOST_TICKS = 5, FEW_POINTS = 40 };

static void halve(curve *line)
{
    for (int64_t i = 0; i < CURVE_POINTS / 2; i++) {
        line->points[i].step = line->points[2 * i].step + line->points[2 * i + 1].step;
        line->points[i].value = line->points[2 * i].value + line->points[2 * i + 1].value;
        line->points[i].count = line->points[2 * i].count + line->points[2 * i + 1].count;
    }
    memset(line->points + CURVE_POINTS / 2, 0, sizeof line->points / 2);
    line->count = CURVE_POINTS / 2;
    line->stride *= 2;
}

static void add_point(curve *line, double step, double value)
{
    if (!(fabs(value) < 1e100 && step >= 0 && step < 1e15))
        return;
    line->stride = fmax(line->stride, 1);
    if (line->count == 0 || line->points[line->count - 1].count == line->stride) {
        if (line->count == CURVE_POINTS)
            halve(line);
        line->count++;
    }
    line->points[line->count - 1].step += step;
    line->points[line->count - 1].value += value;
    line->points[line->count - 1].count++;
}

/* NULL if there is no room for a new one. */
static curve *curve_named(curves *self, const char *name)
{
    for (int32_t i = 0; i < self->count; i++)
        if (strcmp(self->all[i].name, name) == 0)
            return &self->all[i];
    if (self->count == MOST_CURVES)
        return NULL;
    snprintf(self->all[self->count].name, sizeof self->all->name, "%s", name);
    return &self->all[self->count++];
}

/* A line is one flat object of numbers. NaN if it lacks the field, or has null. */
static double field_of(const char *line, const char *name)
{
    char key[48], *end;
    snprintf(key, sizeof key, "\"%s\":", name);
    const char *at = strstr(line, key);
    const double value = at ? strtod(at + strlen(key), &end) : NAN;
    return at && end > at + strlen(key) ? value : NAN;
}

static void read_step(curves *self, const char *line, double step)
{
    const double samples = field_of(line, "samples"), milliseconds = field_of(line, "step_ms");
    add_point(&self->all[CURVE_LOSS], step, field_of(line, "loss"));
    add_point(&self->all[CURVE_RATE], step, field_of(line, "lr"));
    add_point(&self->all[CURVE_SPEED], step, 1e3 * samples / milliseconds);
    self->epochs = fmax(self->epochs, field_of(line, "epoch"));
    self->samples += fmax(samples, 0);
    self->milliseconds += fmax(milliseconds, 0);
}

static void read_evaluation(curves *self, const char *line, double step)
{
    char key[32], name[sizeof self->all->name];
    for (const char *at = line; (at = strchr(at, ',')) && sscanf(++at, " \"%31[^\"]", key) == 1;) {
        const double value = field_of(line, key);
        snprintf(name, sizeof name, "evaluation %s", key);
        curve *found =
            isnan(value) || strcmp(key, "step") == 0 || strcmp(key, "samples") == 0 ? NULL : curve_named(self, name);
        if (found)
            add_point(found, step, value);
    }
}

void curves_read(curves *self, FILE *metrics)
{
    static const char *const names[TRAINING_CURVES] = {"training loss", "learning rate", "samples a second"};
    for (int32_t i = 0; i < TRAINING_CURVES; i++)
        curve_named(self, names[i]);
    for (char line[4096]; fgets(line, sizeof line, metrics);) {
        const double step = field_of(line, "step");
        if (!strchr(line, '}') || !(step >= 0 && step < 1e15))
            continue;
        self->steps = fmax(self->steps, step);
        if (strstr(line, "\"eval\""))
            read_evaluation(self, line, step);
        else
            read_step(self, line, step);
    }
}

void curve_print(FILE *out, const curve *line, double steps)
{
    double low = INFINITY, high = -INFINITY;
    for (int32_t i = 0; i < line->count; i++) {
        low = fmin(low, line->points[i].value / line->points[i].count);
        high = fmax(high, line->points[i].value / line->points[i].count);
    }
    if (line->count == 0)
        return;
    /* The axis starts at 0 unless that would flatten the curve, and a flat one still needs a height. */
    const bool is_flat = high - low <= 1e-4 * fabs(high);
    low = is_flat || low < high / 2 ? fmin(low, 0) : low;
    high = high > low + 1e-30 ? high : low + fmax(1, fabs(low));
    const double rise = html_tick_spacing((high - low) / MOST_TICKS),
                 run = fmax(html_tick_spacing(fmax(steps, 1) / MOST_TICKS), 1);
    low = floor(low / rise) * rise;
    const int ticks = (int)fmin(fmax(ceil((high - low) / rise - 1e-6), 1), 2 * MOST_TICKS);
    const double across = (RIGHT - LEFT) / fmax(steps, 1), up = (BOTTOM - TOP) / (ticks * rise);

    fprintf(out, "<svg viewBox='0 0 %d %d' role='img'><text x='0' y='14' style='font-size:14px;fill:var(--ink)'>",
            WIDTH, HEIGHT);
    html_text(out, line->name);
    if (line->stride > 1)
        fprintf(out, ", in means of %.0f", line->stride);
    fprintf(out, "</text><text x='%d' y='%d' text-anchor='end'>step</text>\n", RIGHT, HEIGHT - 2);
    for (int tick = 0; tick <= ticks; tick++) {
        const double y = BOTTOM - tick * rise * up, value = low + tick * rise;
        fprintf(out, "<path class='grid' d='M%d %.1fH%d'/><text x='%d' y='%.1f' text-anchor='end'>%g</text>\n", LEFT, y,
                RIGHT, LEFT - 8, y + 4, fabs(value) < rise / 2 ? 0 : value);
    }
    for (int tick = 0; tick * run <= steps; tick++)
        fprintf(out, "<text x='%.1f' y='%d' text-anchor='middle'>%.0f</text>\n", LEFT + tick * run * across,
                BOTTOM + 18, tick * run);
    fputs("<polyline class='curve' points='", out);
    for (int32_t i = 0; i < line->count; i++)
        fprintf(out, "%.1f,%.1f ", LEFT + line->points[i].step / line->points[i].count * across,
                BOTTOM - (line->points[i].value / line->points[i].count - low) * up);
    fputs("'/>\n", out);
    for (int32_t i = 0; i < line->count && line->count <= FEW_POINTS; i++)
        fprintf(out, "<circle class='point' cx='%.1f' cy='%.1f' r='3'><title>step %.0f: %.5g</title></circle>\n",
                LEFT + line->points[i].step * across, BOTTOM - (line->points[i].value - low) * up, line->points[i].step,
                line->points[i].value);
    fputs("</svg>\n", out);
}
