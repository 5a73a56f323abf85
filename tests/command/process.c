#include "process.h"

#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

pid_t start_snug(const char *words, const char *terminal)
{
    char *arguments[40] = {SNUG_COMMAND}, *rest = (char *)json_text("%s", words);
    for (int count = 1; count < 39 && rest && *rest; count++)
        arguments[count] = strsep(&rest, " ");
    scratch_write("stdout", "", 0);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addchdir_np(&actions, scratch_path("."));
    posix_spawn_file_actions_addopen(&actions, 1, terminal ? terminal : "stdout", O_WRONLY | O_NOCTTY, 0);
    posix_spawn_file_actions_addopen(&actions, 2, "stderr", O_WRONLY | O_CREAT | O_TRUNC, 0666);
    pid_t process;
    assert_int_equal(posix_spawn(&process, SNUG_COMMAND, &actions, NULL, arguments, environ), 0);
    posix_spawn_file_actions_destroy(&actions);
    return process;
}

outcome finish_snug(pid_t process)
{
    static char *texts[2];
    int status;
    struct rusage usage;
    assert_int_equal(wait4(process, &status, 0, &usage), process);
    for (int i = 0; i < 2; i++) {
        free(texts[i]);
        texts[i] = read_whole_file(scratch_path(i ? "stderr" : "stdout"), NULL);
    }
    return (outcome){WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status), texts[0], texts[1],
                     (int64_t)usage.ru_maxrss * 1024};
}

outcome run_snug(const char *format, ...)
{
    char words[2000];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(words, sizeof words, format, arguments);
    va_end(arguments);
    return finish_snug(start_snug(words, NULL));
}

void await_output(const char *words)
{
    const char *path = scratch_path("stdout");
    for (int tries = 0; tries < 200000; tries++) {
        char *printed = read_whole_file(path, NULL);
        const bool found = strstr(printed, words);
        free(printed);
        if (found)
            return;
        usleep(500);
    }
    fail_msg("the command never printed %s", words);
}

void write_manifest(const char *name, const char *text)
{
    text = json_text("%s", text);
    scratch_write(name, text, strlen(text));
}
