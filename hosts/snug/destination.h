/* Keeps a file that the command writes from replacing its input, or weights. */
#ifndef SNUG_COMMAND_DESTINATION_H
#define SNUG_COMMAND_DESTINATION_H

#include <snug/snug.h>
#include <sys/stat.h>

typedef struct destination {
    const char *path;
    struct stat status;
    char error[4600]; /* empty unless it is refused */
} destination;

/* `manifest` is the path of the one that the runtime has read, or NULL. */
snug_status destination_check(destination *self, snug_runtime *runtime, const char *manifest, const char *path);
/* Returns whether the event was for this alone. */
bool destination_hear(destination *self, const char *event, snug_attrs fields);

#endif
