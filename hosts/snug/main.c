/* The snug command. It uses the embedding API and nothing else. */
#include "arguments.h"
#include "check/check.h"
#include "destination.h"
#include "display.h"
#include "generate.h"
#include "job.h"
#include "predictions.h"
#include "profile.h"
#include "report.h"
#include "run_report/run_report.h"
#include "scores.h"
#include "signals.h"
#include "weights.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

enum { EXIT_BAD_INPUT = 2 };

typedef struct command {
    arguments given;
    display screen;
    predictions writer;
    report page;
    run_report run_page;
    profile sums;
    job ranks;
    destination written;
    weights_choice weights;
    snug_runtime *runtime;
} command;

static void on_event(void *user, const char *event, snug_attrs fields)
{
    command *self = user;
    weights_hear(&self->weights, event, fields);
    if (self->given.verb == VERB_REPORT && run_report_hear(&self->run_page, event, fields))
        return;
    if (job_hear(&self->ranks, event, fields) || destination_hear(&self->written, event, fields))
        return;
    if (self->given.report && report_hear(&self->page, event, fields))
        return;
    if (self->sums.trace && profile_hear(&self->sums, event, fields))
        return;
    if (strcmp(event, "eval") == 0)
        scores_display(&self->screen, fields, self->given.verb == VERB_EVAL);
    else if (strcmp(event, "error") != 0 || !self->writer.status) /* the library does not know why it gave up */
        display_event(&self->screen, event, fields);
}

static void show_error(command *self, const char *message)
{
    display_event(&self->screen, "error", SNUG_ATTRS(SNUG_STRING("message", message)));
}

static snug_status configure(command *self)
{
    const arguments *given = &self->given;
    snug_status status = given->manifest ? snug_read_manifest(self->runtime, given->manifest) : SNUG_OK;
    for (int i = 0; i < given->set_count && !status; i++) {
        char *value = strchr(given->sets[i], '=');
        *value++ = 0;
        status = snug_set(self->runtime, given->sets[i], value);
    }
    if (!status && given->budget)
        status = snug_set(self->runtime, "memory.budget", given->budget);
    if (!status && given->input)
        status = set_path(self->runtime, "data.predict.path", given->input);
    if (!status && given->writes_masks)
        status = set_path(self->runtime, "data.predict.write_masks", given->output);
    if (!status && (given->verb & (VERB_EXPORT | VERB_REPORT))) /* one rank is to hold all weights */
        status = snug_set(self->runtime, "parallel", "null");
    if (!status && given->verb != VERB_REPORT) /* which can do without */
        status = weights_choose(&self->weights, self->runtime, given);
    if (self->weights.error)
        show_error(self, self->weights.error);
    return status;
}

/* The file that the command is to write, or NULL. */
static const char *written_path(const arguments *given)
{
    if (given->output || given->report)
        return given->output ? given->output : given->report;
    if (given->verb == VERB_REPORT)
        return "report.html";
    return given->verb == VERB_PREDICT ? "predictions.csv" : given->profile ? "trace.json" : NULL;
}

static snug_status check_destination(command *self)
{
    const char *path = written_path(&self->given);
    if (!path || strcmp(path, "-") == 0)
        return SNUG_OK;
    const snug_status status = destination_check(&self->written, self->runtime, self->given.manifest, path);
    if (self->written.error[0])
        show_error(self, self->written.error);
    return status;
}

static snug_status train(const command *self)
{
    signals_catch(self->runtime, snug_stop);
    snug_status status = self->given.resume ? snug_resume(self->runtime) : SNUG_OK;
    if (!status)
        status = snug_train(self->runtime);
    signals_release();
    return status;
}

static snug_status train_with_profile(command *self)
{
    const char *path = written_path(&self->given);
    snug_status status = snug_set(self->runtime, "train.profile", "true");
    if (status || !job_is_first_rank())
        return status ? status : train(self);
    const bool opened = profile_open(&self->sums, path);
    status = opened ? train(self) : SNUG_BAD_INPUT;
    if (opened && profile_close(&self->sums, &self->screen)) {
        display_event(&self->screen, "file", SNUG_ATTRS(SNUG_STRING("path", path)));
        return status;
    }
    char message[4200];
    snprintf(message, sizeof message, "cannot write %s: %s", path, strerror(errno));
    show_error(self, message);
    return status ? status : SNUG_IO_ERROR;
}

static snug_status discard_prediction(void *user, const snug_prediction *prediction)
{
    (void)user, (void)prediction;
    return SNUG_OK;
}

static snug_status predict(command *self)
{
    if (!job_is_first_rank())
        return snug_predict_data(self->runtime, discard_prediction, NULL);
    const char *path = written_path(&self->given);
    if (self->given.writes_masks) { /* the data plugin writes them */
        const snug_status status = snug_predict_data(self->runtime, discard_prediction, NULL);
        if (!status)
            display_event(&self->screen, "file", SNUG_ATTRS(SNUG_STRING("path", path)));
        return status;
    }
    /* A signal must not leave a partial file behind. */
    if (strcmp(path, "-") != 0)
        signals_catch(self->runtime, snug_cancel);
    snug_status status = predictions_open(&self->writer, path);
    if (!status)
        status = snug_predict_data(self->runtime, predictions_receive, &self->writer);
    predictions_close(&self->writer, !status);
    const int caught = signals_release();
    if (caught)
        signals_end_by(caught);
    if (self->writer.status) {
        show_error(self, self->writer.error);
        return self->writer.status;
    }
    if (!status && strcmp(path, "-") != 0)
        display_event(&self->screen, "file", SNUG_ATTRS(SNUG_STRING("path", path)));
    return status;
}

static snug_status export_model(command *self)
{
    const arguments *given = &self->given;
    const snug_export_request request = {sizeof request, given->format, given->output, given->dtype};
    const snug_status status = job_is_first_rank() ? snug_export(self->runtime, &request) : SNUG_OK;
    if (!status)
        display_event(&self->screen, "file", SNUG_ATTRS(SNUG_STRING("path", given->output)));
    return status;
}

/* The topic shows one batch, and needs one rank. */
static snug_status show_samples(command *self)
{
    const char *count = self->given.count ? self->given.count : "3";
    const size_t digits = strspn(count, "0123456789");
    if (count[digits] || digits > 6 || *count < '1') {
        show_error(self, "--count takes a number from 1 to 999999");
        return SNUG_BAD_INPUT;
    }
    snug_status status = snug_set(self->runtime, "parallel", "null");
    if (!status)
        status = snug_set(self->runtime, "train.micro_batch", "null");
    if (!status)
        status = snug_set(self->runtime, "train.batch", count);
    return status ? status : snug_describe(self->runtime, "samples");
}

static snug_status write_report(command *self)
{
    const char *path = job_is_first_rank() ? self->given.report : NULL;
    const snug_status status = report_write(&self->page, self->runtime, self->given.manifest, path);
    if (self->page.error[0])
        show_error(self, self->page.error);
    if (!status && path)
        display_event(&self->screen, "file", SNUG_ATTRS(SNUG_STRING("path", path)));
    return status;
}

/* The worst samples are those of the evaluation. */
static snug_status write_run_report(command *self)
{
    const char *path = written_path(&self->given);
    run_report *page = &self->run_page;
    snug_status status = snug_set(self->runtime, "data.predict", "null");
    if (status || !job_is_first_rank())
        return status;
    status = run_report_write(page, self->runtime, &self->given, &self->weights, path);
    if (page->error[0])
        show_error(self, page->error);
    if (page->cause[0])
        display_event(&self->screen, "log",
                      SNUG_ATTRS(SNUG_STRING("level", "warning"), SNUG_STRING("message", page->cause)));
    if (!status)
        display_event(&self->screen, "file", SNUG_ATTRS(SNUG_STRING("path", path)));
    return status;
}

static snug_status plan(command *self)
{
    const arguments *given = &self->given;
    if (given->graph)
        return snug_schedule_graph(self->runtime, given->graph);
    if (given->largest_batch)
        return snug_describe(self->runtime, "largest_batch");
    snug_status status = snug_plan(self->runtime);
    if (!status && given->report)
        return write_report(self);
    if (!status && (given->tasks || !given->json))
        status = snug_describe(self->runtime, "tasks");
    if (!status && given->timeline)
        status = snug_describe(self->runtime, "timeline");
    if (!status && !given->json)
        fputs("\nWeights:\n", self->screen.out);
    if (!status && (given->tasks || !given->json))
        status = snug_describe(self->runtime, "weights");
    return status;
}

static snug_status run(command *self)
{
    if (self->given.verb == VERB_CHECK)
        return check_plugin(&self->given, &self->screen);
    snug_status status = configure(self);
    if (status || (status = check_destination(self)))
        return status;
    switch (self->given.verb) {
    case VERB_TRAIN: return self->given.profile ? train_with_profile(self) : train(self);
    case VERB_EVAL: return snug_evaluate(self->runtime, NULL, NULL);
    case VERB_PREDICT: return predict(self);
    case VERB_GENERATE: return generate(self->runtime, &self->given, &self->screen);
    case VERB_EXPORT: return export_model(self);
    case VERB_DATA: return show_samples(self);
    case VERB_REPORT: return write_run_report(self);
    case VERB_PLAN: return plan(self);
    default: return snug_describe(self->runtime, self->given.schema ? "schema" : "plugins");
    }
}

int main(int count, char **words)
{
    static command self;
    char error[512];
    const bool understood = arguments_parse(count, words, &self.given, error, sizeof error);
    if (!job_is_first_rank() && !freopen("/dev/null", "w", stdout))
        return EXIT_FAILURE;
    FILE *out = job_is_first_rank() && self.given.output && strcmp(self.given.output, "-") == 0 ? stderr : stdout;
    self.screen = (display){out, self.given.json, isatty(fileno(out)), .whole_plan = self.given.verb == VERB_PLAN,
                            .every_task = self.given.tasks};
    if (!understood) {
        show_error(&self, error);
        return EXIT_BAD_INPUT;
    }
    if (self.given.help || self.given.version) {
        printf(self.given.help ? "%s" : "snug %s\n", self.given.help ? usage : snug_version());
        return EXIT_SUCCESS;
    }
    /* A write past a size limit is then an error like a full disk, rather than the end of the process. */
    signal(SIGXFSZ, SIG_IGN);
    const snug_config config = {.size = sizeof config, .user = &self, .on_event = on_event};
    if (snug_create(&config, &self.runtime)) {
        show_error(&self, "out of memory");
        return EXIT_FAILURE;
    }
    snug_status status = run(&self);
    display_finish(&self.screen);
    if (!status && ferror(out)) {
        show_error(&self, "cannot write to standard output");
        status = SNUG_IO_ERROR;
    }
    snug_destroy(self.runtime);
    report_release(&self.page);
    const int exit_status = status == SNUG_OK                                        ? EXIT_SUCCESS
                            : status == SNUG_BAD_INPUT || status == SNUG_OVER_BUDGET ? EXIT_BAD_INPUT
                                                                                     : EXIT_FAILURE;
    job_end(&self.ranks, exit_status);
    return exit_status;
}
