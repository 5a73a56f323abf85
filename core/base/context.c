#include "base/context.h"

#include <time.h>
#include <xxhash.h>

void fault_record(fault *fault, const char *format, va_list arguments)
{
    char message[MESSAGE_BYTES]; /* an argument may be the old message */
    vsnprintf(message, sizeof message, format, arguments);
    memcpy(fault->message, message, strlen(message) + 1);
}

void fault_set(fault *fault, const char *format, ...)
{
    WITH_ARGUMENTS(fault_record(fault, format, arguments));
}

snug_status annotate(context *context, snug_status status, const char *format, ...)
{
    if (status == SNUG_OK || status == SNUG_CANCELLED)
        return status;
    char place[MESSAGE_BYTES];
    WITH_ARGUMENTS(vsnprintf(place, sizeof place, format, arguments));
    const char *message = context->fault.message;
    return FAIL(context, status, "%s: %s", place, message[0] ? message : "failed without saying why");
}

snug_status poll_cancel(context *context)
{
    const struct context *heeded = context->leader ? context->leader : context;
    const double from_ms = heeded->stop ? context->stop_cancels_ms : 0;
    return heeded->cancel || (from_ms > 0 && now_ms() > from_ms) ? SNUG_CANCELLED : SNUG_OK;
}

void send_event(context *context, const char *event, snug_attrs fields)
{
    if (context->config.on_event && (context->rank == 0 || strcmp(event, "error") == 0 || strcmp(event, "log") == 0))
        context->config.on_event(context->config.user, event, fields);
}

void log_message(context *context, int32_t level, const char *format, ...)
{
    if ((context->rank > 0 && level != SNUG_LOG_WARNING) || context->muted)
        return;
    context = context->leader ? context->leader : context;
    char text[MESSAGE_BYTES];
    WITH_ARGUMENTS(vsnprintf(text, sizeof text, format, arguments));
    const size_t length = strlen(text);
    const uint64_t hash = XXH3_64bits(text, length);
    pthread_mutex_lock(&context->lock);
    const bool is_news = !memmem(context->logged, sizeof context->logged, &hash, sizeof hash);
    if (is_news && context->pending_bytes + length + 2 <= sizeof context->pending) {
        context->logged[context->logged_count++ % REMEMBERED_MESSAGES] = hash;
        context->pending[context->pending_bytes] = (char)level;
        memcpy(context->pending + context->pending_bytes + 1, text, length + 1);
        context->pending_bytes += length + 2;
    }
    const bool on_caller = pthread_equal(pthread_self(), context->caller);
    pthread_mutex_unlock(&context->lock);
    if (on_caller)
        log_flush(context);
}

void log_flush(context *context)
{
    char pending[sizeof context->pending];
    pthread_mutex_lock(&context->lock);
    const size_t bytes = context->pending_bytes;
    memcpy(pending, context->pending, bytes);
    context->pending_bytes = 0;
    pthread_mutex_unlock(&context->lock);
    for (const char *next = pending; next < pending + bytes; next += strlen(next + 1) + 2)
        send_event(context, "log",
                   SNUG_ATTRS(SNUG_STRING("level", next[0] == SNUG_LOG_WARNING ? "warning" : "note"),
                              SNUG_STRING("message", next + 1)));
}

double now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}
