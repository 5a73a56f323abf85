#include "album.h"

#include "data/shared/check.h"
#include "data/shared/records.h"
#include "data/shared/spelling.h"
#include "data/shared/unicode.h"
#include "decode.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>

/* `suffixes` is such as ".png.jpg." */
static bool has_suffix(const char *path, const char *suffixes)
{
    char key[8];
    const char *dot = strrchr(path, '.');
    return dot && (size_t)snprintf(key, sizeof key, "%s.", dot) < sizeof key && strcasestr(suffixes, key);
}

static bool is_picture_name(const char *path)
{
    return has_suffix(path, ".jpg.jpeg.jpe.jfif.png.");
}

static bool is_in_other_format(const char *path)
{
    return has_suffix(path, ".heic.heif.avif.webp.gif.bmp.tif.tiff.dng.jxl.");
}

static snug_status add_labels(album *self, const char *labels, faults *place, double *out_first)
{
    const int64_t first = BUFFER_COUNT(self->marks, double);
    *out_first = (double)first;
    while (*labels) {
        const char *end = strstr(labels, self->label_separator);
        const size_t length = end ? (size_t)(end - labels) : strlen(labels);
        char name[MAX_NAME_BYTES + 1];
        double mark;
        snprintf(name, sizeof name, "%.*s", (int)length, labels);
        labels += length + (end ? strlen(self->label_separator) : 0);
        if (!*trim_spaces(name))
            continue;
        TRY(classes_mark_name(self->classes, name, place, &mark));
        TRY(buffer_append(self->memory, &self->marks, &mark, sizeof mark));
    }
    return buffer_append(self->memory, &self->marks, &(double){-1}, sizeof(double));
}

/* `label` is NULL when predicting. */
static snug_status add_picture(album *self, const char *path, const char *label, faults *label_place)
{
    snug_host *host = self->memory->host;
    picture item = {.path = self->paths.bytes};
    picture_info info;
    TRY(host->poll_cancel(host));
    self->bad.path = path;
    self->bad.line = 0;
    TRY(decode_picture(&self->bad, NULL, &info));
    if (label && self->label_separator)
        TRY(add_labels(self, label, label_place, &item.mark));
    else if (label)
        TRY(label_place ? classes_mark_text(self->classes, label, label_place, &item.mark)
                        : classes_mark_name(self->classes, label, &self->bad, &item.mark));
    self->max_side = snug_max(self->max_side, snug_max(info.size[0], info.size[1]));
    self->decoder_bytes = snug_max(self->decoder_bytes, info.decoder_bytes);
    TRY(buffer_append(self->memory, &self->paths, path, (int64_t)strlen(path) + 1));
    return buffer_append(self->memory, &self->pictures, &item, sizeof item);
}

/* ---- Folders ---- */

typedef struct folder {
    int64_t path, parent; /* into the walk's `paths` and `folders` */
    dev_t device;
    ino_t inode;
} folder;

typedef struct walk {
    album *self;
    buffer paths, folders;
    buffer files; /* int64_t, into `paths` */
} walk;

/* What desktops, archivers and file servers leave behind. */
static bool is_stray(const char *name)
{
    return name[0] == '.' || strcmp(name, "__MACOSX") == 0 || strcmp(name, "@eaDir") == 0 ||
           strcmp(name, "$RECYCLE.BIN") == 0;
}

static snug_status add_entry(walk *state, const char *path, int64_t parent)
{
    ledger *memory = state->self->memory;
    const int64_t place = state->paths.bytes;
    struct stat status;
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode)) {
        const folder *folders = state->folders.data;
        for (int64_t above = parent; above >= 0; above = folders[above].parent)
            if (folders[above].device == status.st_dev && folders[above].inode == status.st_ino)
                return SNUG_OK; /* a link back up */
        TRY(buffer_append(memory, &state->folders, &(folder){place, parent, status.st_dev, status.st_ino},
                          sizeof(folder)));
    } else if (is_picture_name(path) || is_in_other_format(path)) {
        TRY(buffer_append(memory, &state->files, &place, sizeof place));
    } else {
        return SNUG_OK;
    }
    return buffer_append(memory, &state->paths, path, (int64_t)strlen(path) + 1);
}

static snug_status list_folder(walk *state, int64_t index)
{
    snug_host *host = state->self->memory->host;
    char path[PATH_MAX + NAME_MAX + 2];
    const int length =
        snprintf(path, PATH_MAX, "%s", (char *)state->paths.data + ((folder *)state->folders.data)[index].path);
    DIR *listing = opendir(path);
    if (!listing)
        return REFUSE(host, "cannot list %s: %s", path, strerror(errno));
    snug_status status = host->poll_cancel(host);
    for (const struct dirent *item; status == SNUG_OK && (item = readdir(listing));) {
        snprintf(path + length, sizeof path - (size_t)length, "%s%s", path[length - 1] == '/' ? "" : "/", item->d_name);
        if (!is_stray(item->d_name))
            status = add_entry(state, path, index);
    }
    closedir(listing);
    return status;
}

static int compare_paths(const void *a, const void *b, void *paths)
{
    return strcmp((char *)paths + *(const int64_t *)a, (char *)paths + *(const int64_t *)b);
}

static bool names_a_part(const char *name)
{
    static const char *const parts[] = {"train", "training", "val", "valid", "validation", "test", "testing"};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        if (strcasecmp(name, parts[i]) == 0)
            return true;
    return false;
}

/* A picture's class is the topmost folder that it is in. */
static snug_status add_walked(walk *state, const char *root)
{
    album *self = state->self;
    snug_host *host = self->memory->host;
    const int64_t count = BUFFER_COUNT(state->files, int64_t);
    bool only_parts = self->classes && !snug_attr_get(host->options, "classes")->count;
    if (count == 0)
        return REFUSE(host, "%s has no JPEG or PNG pictures", root);
    qsort_r(state->files.data, (size_t)count, sizeof(int64_t), compare_paths, state->paths.data);
    for (int64_t i = 0; i < count; i++) {
        const char *path = (char *)state->paths.data + ((int64_t *)state->files.data)[i], *inside = path + strlen(root);
        char label[NAME_MAX + 1];
        inside += *inside == '/';
        snprintf(label, sizeof label, "%.*s", (int)strcspn(inside, "/"), inside);
        only_parts &= names_a_part(label);
        self->bad.path = path;
        TRY(unless_skipped(self->classes && !strchr(inside, '/')
                               ? fault(&self->bad, "it has no label; put pictures in a folder for each class")
                               : add_picture(self, path, self->classes ? label : NULL, NULL)));
    }
    if (only_parts)
        return REFUSE(
            host,
            "%s has folders such as \"train\" and \"test\"; name the one that has a folder for each class, or "
            "list these in \"classes\" if they are classes",
            root);
    return SNUG_OK;
}

static snug_status load_folder(album *self, const char *root)
{
    walk state = {.self = self};
    TRY(add_entry(&state, root, -1));
    for (int64_t i = 0; i < BUFFER_COUNT(state.folders, folder); i++)
        TRY(list_folder(&state, i));
    TRY(add_walked(&state, root));
    buffer_free(self->memory, &state.paths);
    buffer_free(self->memory, &state.folders);
    buffer_free(self->memory, &state.files);
    return SNUG_OK;
}

/* ---- Lists: on each row a path, relative to the list, and then a label ---- */

/* The separator is the one with which one of the first rows starts with a picture's name and has more. */
static snug_status choose_separator(record_reader *list, const char *path)
{
    faults quiet = {.host = list->lines.memory->host, .path = path, .skip = true};
    bool found = false;
    for (const char *separator = "\t,;"; *separator && !found; separator++) {
        list->separator = *separator;
        for (int row = 0; row < 4 && !found; row++) {
            const snug_status status = records_next(list, &quiet);
            if (status > 0)
                return status;
            found = list->count > 1 && is_picture_name(records_cell(list, 0));
        }
        lines_rewind(&list->lines);
    }
    if (!found)
        list->separator = '\n';
    return SNUG_OK;
}

/* Of more than two columns, the header must say which is the label. Returns -1 if it does not. */
static int32_t find_label_column(const record_reader *header)
{
    for (int32_t i = 1; i < header->filled; i++)
        if (strcasecmp(records_cell(header, i), "label") == 0 || strcasecmp(records_cell(header, i), "class") == 0)
            return i;
    return -1;
}

/* The first row may be a header, which sets `*label_column`. */
static snug_status add_listed(album *self, const record_reader *list, faults *place, bool is_first,
                              int32_t *label_column)
{
    char path[PATH_MAX];
    const char *name = records_cell(list, 0), *label = records_cell(list, *label_column > 0 ? *label_column : 1),
               *space = strrchr(name, ' ');
    int name_bytes = (int)strlen(name);
    if (list->separator == '\n' && space && !is_picture_name(name)) {
        label = space + 1;
        for (name_bytes = (int)(space - name); name_bytes && name[name_bytes - 1] == ' ';)
            name_bytes--;
    }
    const int folder_bytes = *name == '/' ? 0 : (int)(file_name(place->path) - place->path);
    snprintf(path, sizeof path, "%.*s%.*s", folder_bytes, place->path, name_bytes, name);
    struct stat status;
    for (char *slash; stat(path, &status) != 0 && (slash = strchr(path, '\\'));) /* a list from Windows */
        *slash = '/';
    if (stat(path, &status) != 0) {
        if (!is_first || is_picture_name(path) || is_in_other_format(path))
            return fault(place, "cannot open %s: %s", path, strerror(errno));
        *label_column = find_label_column(list);
        return SNUG_OK;
    }
    if (self->classes && list->filled > 2 && *label_column < 0)
        return REFUSE(place->host,
                      "%s line %" PRId64 " has %d cells; keep a path and a label, or add a header that calls one "
                      "column \"label\"",
                      place->path, place->line, list->filled);
    return add_picture(self, path, self->classes ? label : NULL, place);
}

static snug_status load_list(album *self, record_reader *list, const char *path)
{
    TRY(records_open(self->memory, path, false, list));
    TRY(choose_separator(list, path));
    faults place = faults_start(self->memory->host, path);
    int32_t label_column = -1;
    for (bool first = true;; first = false) {
        const snug_status status = records_next(list, &place);
        if (status == SAMPLE_SKIPPED)
            continue;
        TRY(status == UNCLOSED_QUOTE ? refuse_unclosed_quote(&place) : status);
        if (list->count == 0)
            return faults_report(&place, path, album_count(self) + self->bad.skipped);
        TRY(unless_skipped(add_listed(self, list, &place, first, &label_column)));
    }
}

snug_status album_load(album *self, const char *path)
{
    snug_host *host = self->memory->host;
    self->bad = faults_start(host, path);
    if (self->label_separator && (!*self->label_separator || (self->classes && is_folder(path))))
        return REFUSE(host, "\"label_separator\" needs some text, and a list with a path and its labels on each row");
    if (is_folder(path))
        return load_folder(self, path);
    if (is_picture_name(path))
        return self->classes
                   ? REFUSE(host, "%s is one picture, with no label; name a folder of classes, or a list", path)
                   : unless_skipped(add_picture(self, path, NULL, NULL));
    record_reader list;
    const snug_status status = load_list(self, &list, path);
    records_close(&list);
    return status;
}
