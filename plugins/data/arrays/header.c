#include "header.h"

#include "data/shared/check.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_HEADER_BYTES (1 << 20)
#define MAX_ELEMENTS ((int64_t)1 << 48)
#define MAX_DEFLATE_RATIO 1032

static snug_status refuse_rank(const stream *source)
{
    return REFUSE(source->host, "%s has more than the limit of %d axes", source->title, SNUG_MAX_RANK);
}

static snug_status read_idx(stream *source, const unsigned char magic[4], array_header *header)
{
    static const number_format formats[] = {
        [0x8] = {'u', 1, true}, [0x9] = {'i', 1, true}, [0xB] = {'i', 2, true},
        [0xC] = {'i', 4, true}, [0xD] = {'f', 4, true}, [0xE] = {'f', 8, true},
    };
    if (magic[0] || magic[1] || magic[2] >= sizeof formats / sizeof *formats || !formats[magic[2]].kind)
        return REFUSE(source->host, "%s is not an .npy, .npz or IDX file%s", source->title,
                      magic[0] == 0x80 ? ": it is a Python pickle, which Snug never loads; save it with numpy.savez"
                                       : "");
    if (magic[3] > SNUG_MAX_RANK)
        return refuse_rank(source);
    header->format = formats[magic[2]];
    for (; header->type.rank < magic[3]; header->type.rank++) {
        char length[4];
        TRY(stream_read(source, length, sizeof length));
        header->type.shape[header->type.rank] = (int64_t)load_unsigned(length, sizeof length, true);
    }
    return SNUG_OK;
}

/* The header is a Python dictionary. Returns where a key's value starts, or an empty string. */
static const char *find_value(const char *text, const char *key)
{
    for (const char *place = strstr(text, key); place; place = strstr(place + 1, key)) {
        const char *after = place + strlen(key);
        if (*after != '\'' && *after != '"')
            continue;
        after += 1 + strspn(after + 1, " ");
        if (*after == ':')
            return after + 1 + strspn(after + 1, " ");
    }
    return "";
}

static number_format parse_format(const char *text)
{
    const bool big_endian = *text == '>' || (*text != '<' && HOST_IS_BIG_ENDIAN);
    text += *text && strchr("<>|=", *text);
    if (strlen(text) != 2 || !strchr("biuf", text[0]))
        return (number_format){0};
    const char *sizes = text[0] == 'b' ? "1" : text[0] == 'f' ? "248" : "1248";
    return strchr(sizes, text[1]) ? (number_format){text[0], text[1] - '0', big_endian} : (number_format){0};
}

static snug_status parse_npy(const stream *source, const char *text, array_header *header)
{
    const char *type = find_value(text, "descr"), *order = find_value(text, "fortran_order");
    const char *shape = find_value(text, "shape");
    const bool plain = *type == '\'' || *type == '"';
    snprintf(header->numpy_type, sizeof header->numpy_type, "%.*s", plain ? (int)strcspn(type + 1, "'\"") : 7,
             plain ? type + 1 : "records");
    if (strstr(type, "|O") || strcmp(header->numpy_type, "O") == 0)
        return REFUSE(source->host,
                      "%s holds pickled Python objects, which Snug never loads; save it as an array of numbers",
                      source->title);
    header->format = parse_format(header->numpy_type);
    header->fortran_order = strncmp(order, "True", 4) == 0;
    bool valid = (plain || *type == '[') && (header->fortran_order || strncmp(order, "False", 5) == 0) && *shape == '(';
    for (shape += valid; valid && *(shape += strspn(shape, " ,L")) != ')';) {
        if (header->type.rank == SNUG_MAX_RANK)
            return refuse_rank(source);
        valid = *shape >= '0' && *shape <= '9';
        char *end;
        header->type.shape[header->type.rank++] = strtoll(shape, &end, 10);
        shape = end;
    }
    return valid ? SNUG_OK : REFUSE(source->host, "%s has a corrupt .npy header; save it again", source->title);
}

static snug_status read_npy(stream *source, array_header *header)
{
    snug_host *host = source->host;
    unsigned char rest[4], length[4];
    TRY(stream_read(source, rest, sizeof rest));
    if (memcmp(rest, "PY", 2) != 0 || rest[2] < 1 || rest[2] > 3)
        return REFUSE(host, "%s is corrupt, or not in version 1 to 3 of the .npy format", source->title);
    const int32_t length_bytes = rest[2] == 1 ? 2 : 4;
    TRY(stream_read(source, length, length_bytes));
    const int64_t bytes = (int64_t)load_unsigned(length, length_bytes, false);
    if (bytes > MAX_HEADER_BYTES)
        return REFUSE(host, "%s has a header of %" PRId64 " bytes, and the limit is %d", source->title, bytes,
                      MAX_HEADER_BYTES);
    char *text = host->allocate(host, bytes + 1);
    if (!text)
        return SNUG_OUT_OF_MEMORY;
    snug_status status = stream_read(source, text, bytes);
    if (status == SNUG_OK)
        status = parse_npy(source, text, header);
    host->release(host, text);
    return status;
}

static snug_status check_size(const stream *source, const array_header *header)
{
    int64_t elements = 1;
    for (int32_t axis = 0; axis < header->type.rank; axis++) {
        const int64_t length = snug_max(header->type.shape[axis], 1);
        if (length > MAX_ELEMENTS / elements)
            return REFUSE(source->host, "%s has more than the limit of 2^48 elements", source->title);
        elements *= length;
    }
    const int64_t wanted = header->header_bytes + header_data_bytes(header), stored = source->region.bytes;
    const bool packed = source->region.packing != PACKING_NONE;
    if (header->format.kind && (packed ? wanted / MAX_DEFLATE_RATIO > stored : wanted != stored))
        return REFUSE(source->host,
                      "%s is %s: its header asks for %" PRId64 " bytes, and it has %" PRId64 "; fetch or save it again",
                      source->title, wanted > stored ? "cut short" : "too long", wanted, stored);
    return SNUG_OK;
}

snug_status header_read(stream *source, array_header *out_header)
{
    unsigned char magic[4];
    *out_header = (array_header){0};
    TRY(stream_read(source, magic, sizeof magic));
    TRY(memcmp(magic, "\x93NUM", 4) == 0 ? read_npy(source, out_header) : read_idx(source, magic, out_header));
    out_header->header_bytes = source->produced;
    out_header->type.dtype = format_dtype(out_header->format);
    return check_size(source, out_header);
}
