/* A block that may wait for a peer takes a seat, of which a context has few. So waiting kernels
 * cannot fill the GPU. A seat also has the memory through which its block passes what the peers
 * cannot read in place.
 *
 * An operation takes as many wide seats as are free, and never waits for more: two GPUs could each
 * be holding what the other's operation needs. With none it runs on its first block alone, which
 * takes a spare seat if it needs the memory. */
#ifndef DCC_COLLECTIVE_SEATS_H
#define DCC_COLLECTIVE_SEATS_H

#include "client/lib/cuda/collective/sync.h"

/* Spare seats are numbered after the wide ones. */
struct seats {
    uint32_t first, count;
};

DCP_INLINED uint64_t low_bits(unsigned count) {
    return count < 64 ? (UINT64_C(1) << count) - 1 : ~UINT64_C(0);
}

/* The longest run of up to `wanted` among the first `limit`, which may be empty. */
DCP_INLINED struct seats take_run(uint64_t *taken, unsigned limit, unsigned wanted) {
    for (uint64_t before = peek(taken);;) {
        uint64_t starts = ~before & low_bits(limit);
        if (!starts)
            return {0, 0};
        unsigned count = 1;
        for (; count < wanted && starts & starts >> 1; count++)
            starts &= starts >> 1;
        unsigned first = __ffsll((long long)starts) - 1;
        uint64_t found =
            atomicCAS((unsigned long long *)taken, before, before | low_bits(count) << first);
        if (found == before)
            return {first, count};
        before = found;
    }
}

DCP_INLINED struct seats take_wide_seats(dcc_seating *seating, unsigned limit, unsigned wanted) {
    return take_run(&seating->wide, limit, wanted);
}

DCP_INLINED struct seats take_spare_seat(dcc_seating *seating) {
    struct seats seats = take_run(&seating->spare, DCC_SPARE_SEATS, 1);
    return {DCC_WIDE_SEATS + seats.first, seats.count};
}

DCP_INLINED void give_seats(dcc_seating *seating, struct seats seats) {
    if (seats.count)
        atomicAnd(
            (unsigned long long *)(seats.first < DCC_WIDE_SEATS ? &seating->wide : &seating->spare),
            ~(low_bits(seats.count) << seats.first % DCC_WIDE_SEATS));
}

#endif
