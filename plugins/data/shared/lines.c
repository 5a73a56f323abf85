#include "data/shared/lines.h"

#include "data/shared/check.h"
#include "data/shared/unicode.h"

#include <errno.h>
#include <inttypes.h>

enum { MAX_GROWTH = 4 }; /* UTF-8 bytes for each byte of another encoding */
enum { MARK_BYTES = sizeof "\uFEFF" - 1 };

static snug_status read_raw(line_reader *reader)
{
    snug_host *host = reader->memory->host;
    const bool replaying = reader->offset < reader->replay.bytes;
    char *room = reader->raw + reader->raw_bytes;
    int64_t got;
    if (!reader->file.is_pipe) /* a pipe is left only while it is silent, since what it gave would be lost */
        TRY(host->poll_cancel(host));
    TRY(file_read_some(host, replaying ? &reader->replay : &reader->file, reader->offset, room,
                       (int64_t)sizeof reader->raw - reader->raw_bytes, &got));
    if (reader->recording && !replaying)
        TRY(file_write(host, &reader->replay, reader->offset, room, got));
    reader->offset += got;
    reader->raw_bytes += got;
    reader->ended = got == 0;
    return SNUG_OK;
}

static snug_status refuse_if_binary(const line_reader *reader)
{
    static const char *const formats[][2] = {
        {"PK\3\4", "a workbook or a ZIP archive; save it as CSV or text"},
        {"\xD0\xCF\x11\xE0", "an Office document; save it as CSV or text"},
        {"\x1F\x8B", "gzipped; unpack it first"},
        {"%PDF-", "a PDF document; save it as text"},
    };
    for (size_t i = 0; i < sizeof formats / sizeof *formats; i++)
        if (strncmp(reader->raw, formats[i][0], strlen(formats[i][0])) == 0)
            return REFUSE(reader->memory->host, "%s is %s", reader->file.path, formats[i][1]);
    return SNUG_OK;
}

snug_status lines_open(ledger *memory, const char *path, const char *encoding, bool allow_pipe, int64_t limit,
                       line_reader *out_reader)
{
    snug_host *host = memory->host;
    line_reader *reader = out_reader;
    *reader = (line_reader){.memory = memory, .limit = limit};
    TRY(allow_pipe ? file_open_or_pipe(host, path, &reader->file) : file_open(host, path, &reader->file));
    reader->recording = reader->file.is_pipe;
    if (reader->recording)
        TRY(file_open_temporary(host, path, &reader->replay));
    while (reader->raw_bytes < 4 && !reader->ended)
        TRY(read_raw(reader));
    TRY(refuse_if_binary(reader));
    if (encoding) {
        reader->converter = iconv_open("UTF-8", encoding);
        reader->converts = (intptr_t)reader->converter != -1;
        if (!reader->converts)
            return REFUSE(host, "cannot read %s in the encoding \"%s\"; `iconv -l` lists the known ones", path,
                          encoding);
    }
    lines_rewind(reader);
    return buffer_reserve(memory, &reader->text, sizeof reader->raw);
}

void lines_rewind(line_reader *reader)
{
    reader->number = 1;
    reader->offset = reader->start = reader->text.bytes = reader->raw_bytes = 0;
    reader->begun = reader->ended = reader->after_return = reader->stuck = false;
    if (reader->converts)
        iconv(reader->converter, NULL, NULL, NULL, NULL);
}

snug_status lines_settle(line_reader *reader)
{
    reader->recording = false;
    return buffer_reserve(reader->memory, &reader->text, reader->limit + MAX_GROWTH * (int64_t)sizeof reader->raw);
}

static void convert(line_reader *reader)
{
    char *in = reader->raw, *out = (char *)reader->text.data + reader->text.bytes;
    size_t left = (size_t)reader->raw_bytes, room = (size_t)(reader->text.capacity - reader->text.bytes);
    reader->stuck = iconv(reader->converter, &in, &left, &out, &room) == (size_t)-1 &&
                    (errno == EILSEQ || (errno == EINVAL && reader->ended));
    reader->text.bytes = out - (char *)reader->text.data;
    reader->raw_bytes = (int64_t)left;
    memmove(reader->raw, in, left);
}

static snug_status refill(line_reader *reader)
{
    buffer *text = &reader->text;
    if (reader->stuck)
        return REFUSE(reader->memory->host, "%s line %" PRId64 " is not text in the encoding that \"encoding\" names",
                      reader->file.path, reader->number);
    text->bytes -= reader->start;
    if (reader->start)
        memmove(text->data, (char *)text->data + reader->start, (size_t)text->bytes);
    reader->start = 0;
    TRY(read_raw(reader));
    if (reader->converts) {
        TRY(buffer_reserve(reader->memory, text, text->bytes + MAX_GROWTH * reader->raw_bytes));
        convert(reader);
        return SNUG_OK;
    }
    const int64_t bytes = reader->raw_bytes;
    reader->raw_bytes = 0;
    return buffer_append(reader->memory, text, reader->raw, bytes);
}

/* A stretch at a time, so that a file with only one kind of line end is not searched to its end for the other. */
static int64_t find_line_end(const char *text, int64_t from, int64_t end)
{
    enum { STRETCH = 512 };
    for (int64_t count; from < end; from += count) {
        count = snug_min(end - from, STRETCH);
        const char *feed = memchr(text + from, '\n', (size_t)count);
        const char *back = memchr(text + from, '\r', (size_t)(feed ? feed - text - from : count));
        if (back || feed)
            return (back ? back : feed) - text;
    }
    return from;
}

snug_status lines_next(line_reader *reader, text_line *out_line)
{
    for (int64_t length = 0;;) {
        char *text = (char *)reader->text.data + reader->start;
        const int64_t available = reader->text.bytes - reader->start, end = snug_min(available, reader->limit + 1);
        if (reader->after_return && available) {
            reader->start += *text == '\n';
            reader->after_return = false;
            continue;
        }
        length = find_line_end(text, length, end);
        *out_line = (text_line){text, length, reader->number, length<end, length> reader->limit};
        if (out_line->has_newline) {
            reader->after_return = text[length] == '\r';
            reader->number++;
        } else if (out_line->continues) { /* cut between characters */
            for (out_line->length--; length - out_line->length < 4 && (text[out_line->length] & 0xC0) == 0x80;)
                out_line->length--;
        } else if (!reader->ended || reader->stuck) {
            TRY(refill(reader));
            continue;
        } else if (length == 0) {
            out_line->text = NULL;
        }
        reader->start += out_line->length + out_line->has_newline;
        if (!reader->begun && length >= MARK_BYTES && memcmp(text, "\uFEFF", MARK_BYTES) == 0) {
            out_line->text += MARK_BYTES;
            out_line->length -= MARK_BYTES;
        }
        reader->begun = true;
        return SNUG_OK;
    }
}

snug_status line_check(const text_line *line, faults *bad)
{
    if (valid_utf8_bytes(line->text, line->length) == line->length && !memchr(line->text, 0, (size_t)line->length))
        return SNUG_OK;
    return fault(
        bad,
        "it is not UTF-8 text; save the file as UTF-8, or set \"encoding\", such as to \"windows-1252\" or \"UTF-16\"");
}

snug_status lines_drop_rest(line_reader *reader, text_line *line)
{
    while (line->continues)
        TRY(lines_next(reader, line));
    return SNUG_OK;
}

void lines_close(line_reader *reader)
{
    if (reader->converts)
        iconv_close(reader->converter);
    if (reader->memory)
        buffer_free(reader->memory, &reader->text);
    file_close(&reader->file);
    file_close(&reader->replay);
    reader->converts = false;
}
