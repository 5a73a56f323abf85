/* A merge sort. qsort is not stable, and a comparison that fails could not jump out of it. */
#include "sort.h"

const int64_t *sorted_order(machine *vm, const list *keys, bool reverses)
{
    const int64_t count = keys->count;
    int64_t *from = allocate(vm, count * (int64_t)sizeof *from), *to = allocate(vm, count * (int64_t)sizeof *to);
    for (int64_t i = 0; i < count; i++)
        from[i] = i;
    for (int64_t run = 1; run < count; run *= 2) {
        for (int64_t start = 0; start < count; start += 2 * run) {
            const int64_t middle = snug_min(start + run, count), end = snug_min(start + 2 * run, count);
            for (int64_t i = start, left = start, right = middle; i < end; i++) {
                const bool takes_right =
                    left == middle ||
                    (right < end &&
                     (reverses ? -1 : 1) * compare(vm, keys->items[from[right]], keys->items[from[left]]) < 0);
                to[i] = from[takes_right ? right++ : left++];
            }
        }
        int64_t *merged = to;
        to = from;
        from = merged;
    }
    return from;
}
