/* Benchmark data: small pseudo-random whole numbers, so that the right sum is known exactly. A
 * pattern repeats with a prime period, which makes writing and checking as fast as copying while a
 * misplaced tile or chunk still shows. */
#ifndef DCCTL_PATTERN_H
#define DCCTL_PATTERN_H

#include <dcclient/types.h>
#include <stddef.h>
#include <stdint.h>

#define DCCTL_SUM_OF_RANKS (-1)

/* One period of the input of `rank`, or DCCTL_SUM_OF_RANKS. The caller frees it. */
void *dcctl_pattern_create(dc_type type, int rank, int ranks);

/* `phase` is the element of the endless pattern that the buffer starts with. */
void dcctl_pattern_write(const void *pattern, dc_type type, uint64_t phase, void *buffer,
                         size_t count);
uint64_t dcctl_pattern_count_wrong(const void *pattern, dc_type type, uint64_t phase,
                                   const void *buffer, size_t count);

#endif
