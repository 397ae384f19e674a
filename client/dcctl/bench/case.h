/* One operation at one size: its buffers, what goes into them, and what must come out. */
#ifndef DCCTL_CASE_H
#define DCCTL_CASE_H

#include <dcclient/types.h>
#include <stddef.h>
#include <stdint.h>

enum dcctl_operation {
    DCCTL_ALL_REDUCE = 1,
    DCCTL_ALL_TO_ALL,
    DCCTL_ALL_TO_ALL_V,
    DCCTL_DISPATCH,
    DCCTL_ALL_GATHER,
    DCCTL_REDUCE_SCATTER,
    DCCTL_BROADCAST, /* from rank 0, whose one buffer is `out` */
    DCCTL_SEND_RECV, /* to the next rank and from the previous one, at once */
    DCCTL_BARRIER,
};

const char *dcctl_operation_name(unsigned operation);

struct dcctl_case {
    enum dcctl_operation operation;
    dc_type type;
    int rank, ranks;
    size_t count; /* elements in a block; in an uneven operation, on average */
    size_t in_count, out_count;
    void *in, *out; /* the caller's to allocate */
    /* An uneven operation moves rows of `width` elements, in `parts` blocks for each rank. */
    size_t parts, width;
    size_t *in_rows, *out_rows; /* indexed rank * parts + part */
    void *pattern;              /* one period of this rank's input */
};

/* Fills in the rest, given the operation, type, rank and ranks. `bytes` is the size of the larger
 * buffer, and is rounded to whole blocks. */
void dcctl_case_shape(struct dcctl_case *test, uint64_t bytes);
void dcctl_case_release(struct dcctl_case *test);

uint64_t dcctl_case_bytes(const struct dcctl_case *test);

/* What nccl-tests multiplies the algorithm's bandwidth by to get the bus's. */
double dcctl_case_bus_factor(const struct dcctl_case *test);

/* Inputs differ by rank, position and round, and their sums are exact in any type and order. */
void dcctl_case_write_input(const struct dcctl_case *test, uint64_t round);
void dcctl_case_poison_output(const struct dcctl_case *test);
uint64_t dcctl_case_count_wrong(const struct dcctl_case *test, uint64_t round);

#endif
