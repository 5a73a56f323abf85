#include "zip.h"

#include "data/shared/check.h"
#include "data/shared/convert.h"

#include <inttypes.h>

/* Sizes of the fixed records, from PKWARE's APPNOTE. */
enum { END_BYTES = 22, LOCATOR_BYTES = 20, END64_BYTES = 56, ENTRY_BYTES = 46, LOCAL_BYTES = 30, MAX_COMMENT = 65535 };
enum { METHOD_STORED = 0, METHOD_DEFLATED = 8, FLAG_ENCRYPTED = 1, EXTRA_ZIP64 = 1 };

static int64_t number_at(const char *record, int offset, int32_t bytes)
{
    return (int64_t)load_unsigned(record + offset, bytes, false);
}

static snug_status refuse_as_damaged(snug_host *host, const data_file *file)
{
    return REFUSE(host, "%s is cut short or corrupt: its ZIP directory is damaged; fetch or save it again", file->path);
}

static snug_status read_record(snug_host *host, const data_file *file, int64_t offset, const char *signature,
                               char *record, int64_t bytes)
{
    if (offset < 0 || offset > file->bytes - bytes)
        return refuse_as_damaged(host, file);
    TRY(file_read(host, file, offset, record, bytes));
    return memcmp(record, signature, strlen(signature)) == 0 ? SNUG_OK : refuse_as_damaged(host, file);
}

/* The record that ends the archive may have a comment after it. */
static snug_status find_end(snug_host *host, const data_file *file, int64_t *out_offset)
{
    char block[4096];
    const int64_t lowest = snug_max(0, file->bytes - END_BYTES - MAX_COMMENT);
    for (int64_t last = file->bytes - END_BYTES; last >= lowest;) {
        const int64_t first = snug_max(lowest, last + 4 - (int64_t)sizeof block);
        TRY(file_read(host, file, first, block, last + 4 - first));
        for (; last >= first; last--) {
            *out_offset = last;
            if (memcmp(block + (last - first), "PK\5\6", 4) == 0)
                return SNUG_OK;
        }
    }
    return refuse_as_damaged(host, file);
}

snug_status zip_open(snug_host *host, const data_file *file, zip_directory *out_directory)
{
    char record[END64_BYTES];
    int64_t end;
    TRY(find_end(host, file, &end));
    TRY(file_read(host, file, end, record, END_BYTES));
    *out_directory = (zip_directory){file, number_at(record, 10, 2), number_at(record, 16, 4)};
    if (end >= LOCATOR_BYTES) {
        TRY(file_read(host, file, end - LOCATOR_BYTES, record, LOCATOR_BYTES));
        if (memcmp(record, "PK\6\7", 4) == 0) {
            TRY(read_record(host, file, number_at(record, 8, 8), "PK\6\6", record, END64_BYTES));
            *out_directory = (zip_directory){file, number_at(record, 32, 8), number_at(record, 48, 8)};
        }
    }
    if (out_directory->count < 0 || out_directory->count > ZIP_MAX_MEMBERS)
        return REFUSE(host, "%s lists %" PRIu64 " arrays, and the limit is %d", file->path,
                      (uint64_t)out_directory->count, ZIP_MAX_MEMBERS);
    return SNUG_OK;
}

/* Of the unpacked size, the packed size and the offset, those that did not fit in 32 bits are in an extra field. */
static snug_status widen(snug_host *host, const data_file *file, int64_t offset, int64_t end, int64_t values[3])
{
    char record[8];
    while (offset + 4 <= end) {
        TRY(read_record(host, file, offset, "", record, 4));
        const int64_t kind = number_at(record, 0, 2), next = offset + 4 + number_at(record, 2, 2);
        offset += 4;
        for (int i = 0; i < 3 && kind == EXTRA_ZIP64 && offset + 8 <= next; i++) {
            if (values[i] != UINT32_MAX)
                continue;
            TRY(read_record(host, file, offset, "", record, 8));
            values[i] = number_at(record, 0, 8);
            offset += 8;
        }
        offset = next;
    }
    return SNUG_OK;
}

snug_status zip_next(snug_host *host, zip_directory *directory, zip_member *out_member)
{
    const data_file *file = directory->file;
    char entry[ENTRY_BYTES], local[LOCAL_BYTES];
    TRY(read_record(host, file, directory->next_offset, "PK\1\2", entry, ENTRY_BYTES));
    const int64_t name = directory->next_offset + ENTRY_BYTES, name_bytes = number_at(entry, 28, 2);
    const int64_t extra = name + name_bytes, comment = extra + number_at(entry, 30, 2);
    directory->next_offset = comment + number_at(entry, 32, 2);
    if (name_bytes > ZIP_MAX_NAME)
        return REFUSE(host, "%s has an array whose name is longer than the limit of %d bytes", file->path,
                      ZIP_MAX_NAME);
    TRY(read_record(host, file, name, "", out_member->name, name_bytes));
    out_member->name[name_bytes] = '\0';

    const int64_t method = number_at(entry, 10, 2);
    if ((number_at(entry, 8, 2) & FLAG_ENCRYPTED) || (method != METHOD_STORED && method != METHOD_DEFLATED))
        return REFUSE(host,
                      "%s: %s is encrypted, or compressed with something other than deflate; save it with "
                      "numpy.savez or numpy.savez_compressed",
                      file->path, out_member->name);
    int64_t values[3] = {number_at(entry, 24, 4), number_at(entry, 20, 4), number_at(entry, 42, 4)};
    TRY(widen(host, file, extra, comment, values));
    TRY(read_record(host, file, values[2], "PK\3\4", local, LOCAL_BYTES));
    const int64_t offset = values[2] + LOCAL_BYTES + number_at(local, 26, 2) + number_at(local, 28, 2);
    if (values[1] < 0 || values[1] > file->bytes - offset)
        return refuse_as_damaged(host, file);
    out_member->region = (region){.file = file,
                                  .offset = offset,
                                  .bytes = values[1],
                                  .packing = method == METHOD_STORED ? PACKING_NONE : PACKING_DEFLATE,
                                  .has_checksum = true,
                                  .checksum = (uint32_t)number_at(entry, 16, 4)};
    return SNUG_OK;
}
