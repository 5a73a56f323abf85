#include "job.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>
#include <unistd.h>

/* Lets the comm's own deadlines, whose errors say more, come first. */
static const double SLACK_SECONDS = 1;

static char last_words[300];
static struct sigaction usual_alarm;

static long launched_rank(void)
{
    static const char *const names[] = {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        const char *rank = getenv(names[i]);
        if (rank)
            return strtol(rank, NULL, 10);
    }
    return 0;
}

bool job_is_first_rank(void)
{
    return launched_rank() == 0;
}

static void on_deadline(int number)
{
    (void)number;
    (void)!write(STDERR_FILENO, last_words, strlen(last_words));
    _exit(EXIT_FAILURE);
}

/* 0 stops it. */
static void set_timer(double seconds)
{
    const time_t whole = (time_t)seconds;
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {whole, (long)((seconds - (double)whole) * 999999)}}, NULL);
}

static void watch(const job *self, const char *call)
{
    snprintf(last_words, sizeof last_words,
             "snug: error: rank %ld waited %g s for the other ranks, in %s: one has died or stalled; if it is only "
             "slow, raise comm.timeout_s\n",
             launched_rank(), self->timeout_seconds, call);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_deadline}, &usual_alarm);
    set_timer(self->timeout_seconds + SLACK_SECONDS);
}

bool job_hear(job *self, const char *event, snug_attrs fields)
{
    if (strcmp(event, "join") == 0) {
        self->timeout_seconds = snug_attr_float(fields, "timeout_s");
        watch(self, "MPI_Init");
        return true;
    }
    if (strcmp(event, "plan") == 0 && self->timeout_seconds == 0 && !job_is_first_rank() && !self->warned) {
        self->warned = true;
        fprintf(stderr,
                "snug: warning: rank %ld runs apart from the others, yet only the first prints or writes predictions; "
                "for runs of their own, unset OMPI_COMM_WORLD_RANK, PMIX_RANK and PMI_RANK\n",
                launched_rank());
    }
    const bool has_joined = strcmp(event, "joined") == 0, has_failed = strcmp(event, "error") == 0;
    if ((has_joined || has_failed) && self->timeout_seconds > 0) {
        set_timer(0);
        sigaction(SIGALRM, &usual_alarm, NULL);
    }
    self->error_is_shared |= has_failed;
    return has_joined;
}

void job_end(const job *self, int exit_status)
{
    if (self->timeout_seconds == 0)
        return;
    fflush(NULL);
    /* The others are waiting in an exchange. The launcher ends them when it sees this rank gone. */
    if (exit_status != EXIT_SUCCESS && !self->error_is_shared)
        _exit(exit_status);
    watch(self, "MPI_Finalize");
}
