/* What a plan reads from and writes to a disk, and what that does to a step's time. */
#ifndef SNUG_COMMAND_TRANSFERS_H
#define SNUG_COMMAND_TRANSFERS_H

#include <snug/snug.h>

typedef struct step_transfers {
    int64_t read_bytes, written_bytes; /* in a step */
    double compute_ms;
} step_transfers;

typedef struct disk_kind {
    const char *name;
    double megabytes_a_second;
} disk_kind;

static const disk_kind disk_kinds[] = {{"hard disk or SD card", 100}, {"SATA SSD", 500}, {"NVMe SSD", 3000}};
enum { DISK_KINDS = sizeof disk_kinds / sizeof *disk_kinds };

static inline step_transfers transfers_of_plan(snug_attrs fields)
{
    return (step_transfers){snug_attr_int(fields, "read_bytes"), snug_attr_int(fields, "written_bytes"),
                            snug_attr_float(fields, "compute_ms")};
}

static inline double transfer_ms(const step_transfers *step, const disk_kind *disk)
{
    return (double)(step->read_bytes + step->written_bytes) / disk->megabytes_a_second / 1e3;
}

/* If every transfer overlaps with kernels, and if none does. */
static inline double quickest_step_ms(const step_transfers *step, const disk_kind *disk)
{
    return transfer_ms(step, disk) > step->compute_ms ? transfer_ms(step, disk) : step->compute_ms;
}

static inline double slowest_step_ms(const step_transfers *step, const disk_kind *disk)
{
    return transfer_ms(step, disk) + step->compute_ms;
}

#endif
