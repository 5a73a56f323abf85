#include "tensorboard.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

/* The numbers of the fields in event.proto and summary.proto. */
enum { EVENT_WALL_TIME = 1, EVENT_STEP = 2, EVENT_FILE_VERSION = 3, EVENT_SUMMARY = 5, EVENT_SESSION_LOG = 7 };
enum { SUMMARY_VALUE = 1, VALUE_TAG = 1, VALUE_SIMPLE = 2, SESSION_STATUS = 1, SESSION_START = 1 };
enum { WIRE_VARINT = 0, WIRE_64_BITS = 1, WIRE_BYTES = 2, WIRE_32_BITS = 5 };

enum { MOST_VALUES = 16, TAG_BYTES = 80 };

typedef struct message {
    size_t length;
    uint8_t bytes[MOST_VALUES * (TAG_BYTES + 16) + 64];
} message;

static void put_fixed(message *out, uint64_t number, int bytes)
{
    for (int i = 0; i < bytes; i++)
        out->bytes[out->length++] = (uint8_t)(number >> 8 * i);
}

static void put_varint(message *out, uint64_t number)
{
    for (; number >= 0x80; number >>= 7)
        put_fixed(out, number | 0x80, 1);
    put_fixed(out, number, 1);
}

static void put_key(message *out, unsigned field, unsigned wire_type)
{
    put_varint(out, field << 3 | wire_type);
}

static void put_raw(message *out, const void *data, size_t length)
{
    memcpy(out->bytes + out->length, data, length);
    out->length += length;
}

static void put_bytes(message *out, unsigned field, const void *data, size_t length)
{
    put_key(out, field, WIRE_BYTES);
    put_varint(out, length);
    put_raw(out, data, length);
}

/* TFRecord's rotated and shifted CRC-32C. */
static uint32_t masked_crc(const uint8_t *bytes, size_t length)
{
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < length; i++) {
        crc ^= bytes[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0x82F63B78U : 0);
    }
    return (~crc >> 15 | ~crc << 17) + 0xA282EAD8U;
}

static bool write_event(const trainer *self, int64_t step, unsigned field, const void *data, size_t length)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    uint64_t seconds;
    memcpy(&seconds, &(double){(double)now.tv_sec + (double)now.tv_nsec / 1e9}, sizeof seconds);
    message event = {0}, record = {0};
    put_key(&event, EVENT_WALL_TIME, WIRE_64_BITS);
    put_fixed(&event, seconds, 8);
    put_key(&event, EVENT_STEP, WIRE_VARINT);
    put_varint(&event, (uint64_t)step);
    put_bytes(&event, field, data, length);

    put_fixed(&record, event.length, 8);
    put_fixed(&record, masked_crc(record.bytes, 8), 4);
    put_raw(&record, event.bytes, event.length);
    put_fixed(&record, masked_crc(event.bytes, event.length), 4);
    errno = ENOSPC; /* of a short write */
    return write(self->events, record.bytes, record.length) == (ssize_t)record.length;
}

snug_status tensorboard_open(trainer *self)
{
    static const char version[] = "brain.Event:2";
    static const uint8_t start[] = {SESSION_STATUS << 3 | WIRE_VARINT, SESSION_START};
    if (!self->tensorboard || self->lock < 0)
        return SNUG_OK;
    if (self->events >= 0)
        close(self->events);
    /* TensorBoard reads the files in the order of their names. A start makes it drop what follows this step. */
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    char name[96];
    snprintf(name, sizeof name, EVENTS_PREFIX "%010lld.%09ld" EVENTS_SUFFIX, (long long)now.tv_sec, now.tv_nsec);
    self->events = openat(self->lock, name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (self->events >= 0 && write_event(self, 0, EVENT_FILE_VERSION, version, strlen(version)) &&
        write_event(self, self->run->step + 1, EVENT_SESSION_LOG, start, sizeof start))
        return SNUG_OK;
    return self->host->fail(self->host, SNUG_IO_ERROR, "cannot write %s/%s: %s", self->dir, name, strerror(errno));
}

void tensorboard_append(trainer *self, const char *event, snug_attrs fields)
{
    if (self->events < 0)
        return;
    message summary = {0};
    for (const snug_attr *field = fields.items; field < fields.items + snug_min(fields.count, MOST_VALUES); field++) {
        if (field->type != SNUG_ATTR_FLOAT || isnan(field->real))
            continue;
        char tag[TAG_BYTES];
        snprintf(tag, sizeof tag, "%s/%s", strcmp(event, "step") == 0 ? "train" : event, field->name);
        uint32_t bits;
        memcpy(&bits, &(float){(float)field->real}, sizeof bits);
        message value = {0};
        put_bytes(&value, VALUE_TAG, tag, strlen(tag));
        put_key(&value, VALUE_SIMPLE, WIRE_32_BITS);
        put_fixed(&value, bits, 4);
        put_bytes(&summary, SUMMARY_VALUE, value.bytes, value.length);
    }
    if (write_event(self, snug_attr_int(fields, "step"), EVENT_SUMMARY, summary.bytes, summary.length))
        return;
    self->host->log(self->host, SNUG_LOG_WARNING, "TensorBoard's file in %s ends here: %s", self->dir, strerror(errno));
    close(self->events);
    self->events = -1;
}
