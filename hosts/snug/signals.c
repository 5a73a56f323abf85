#include "signals.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

/* `timeout` and other wrappers signal both the process and its group, so repeats within this time count as one. */
enum { REPEAT_MS = 1000 };

static snug_runtime *_Atomic target;
static void (*requested)(snug_runtime *);
static atomic_int first_signal;

void signals_end_by(int number)
{
    signal(number, SIG_DFL);
    raise(number);
}

/* A reader that has stopped reading, such as a pager, would keep the run in a write, and so from saving. */
static void discard_if_blocked(int descriptor)
{
    enum { PATIENCE_MS = 500 };
    if (poll(&(struct pollfd){descriptor, .events = POLLOUT}, 1, PATIENCE_MS) != 0)
        return;
    const int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
    if (nowhere >= 0) {
        dup2(nowhere, descriptor);
        close(nowhere);
    }
}

/* Only a repeat of what a person sends ends the process at once. A shell repeats SIGHUP, the kernel SIGXCPU, and each
 * write to a closed pipe SIGPIPE, all while the run is still being saved. */
static void on_signal(int number)
{
    static atomic_llong first_ms;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    const long long now_ms = now.tv_sec * 1000LL + now.tv_nsec / 1000000;
    const bool insists = number == SIGINT || number == SIGTERM || number == SIGQUIT;
    long long before = 0;
    if (insists && !atomic_compare_exchange_strong(&first_ms, &before, now_ms) && now_ms - before > REPEAT_MS)
        signals_end_by(number);
    atomic_compare_exchange_strong(&first_signal, &(int){0}, number);
    requested(target);
    const int interrupted_errno = errno;
    discard_if_blocked(STDOUT_FILENO);
    discard_if_blocked(STDERR_FILENO);
    errno = interrupted_errno;
}

void signals_catch(snug_runtime *runtime, void (*request)(snug_runtime *))
{
    /* Schedulers warn with SIGUSR1, SIGUSR2 or SIGXCPU, and mpirun passes the first two on. */
    static const int numbers[] = {SIGINT,  SIGTERM, SIGHUP, SIGQUIT,   SIGUSR1, SIGUSR2,
                                  SIGXCPU, SIGALRM, SIGPWR, SIGVTALRM, SIGPIPE};
    struct sigaction action = {.sa_flags = SA_RESTART}, before;
    action.sa_handler = on_signal;
    target = runtime;
    requested = request;
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) {
        const bool under_nohup =
            numbers[i] == SIGHUP && !sigaction(SIGHUP, NULL, &before) && before.sa_handler == SIG_IGN;
        if (!under_nohup)
            sigaction(numbers[i], &action, NULL);
    }
}

int signals_release(void)
{
    target = NULL;
    return first_signal;
}
