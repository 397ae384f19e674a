/* The algorithms. Each leg is cut into tiles, which go round the blocks, and a block takes the same
 * tile of every leg in a round. So it reads only what the same block of a peer has written, and no
 * barrier spans the grid.
 *
 *     one shot:   stage, barrier, copy or reduce
 *     two shots:  stage, barrier, copy or reduce the own slice, barrier, copy the others' slices
 *
 * Where no party stages, the first two steps fall away. A half of a seat is reused two rounds
 * later, by when each reader has shown at a barrier that it is through with it. */
#ifndef DCC_COLLECTIVE_ROUNDS_H
#define DCC_COLLECTIVE_ROUNDS_H

#include "client/lib/cuda/collective/meeting.h"

#define SHORT_RUN_BYTES 4096 /* below which a run is not worth a sweep of its own */

struct round {
    uint64_t first; /* byte of each leg */
    uint64_t seat;  /* the offset of the block's half from a party's first seat */
};

DCP_INLINED uint64_t bytes_in(struct round round, uint64_t bytes) {
    return bytes > round.first ? min(bytes - round.first, minutes.tile) : 0;
}

DCP_INLINED uint64_t own_slot(struct round round, unsigned leg) {
    return (uint64_t)seat_memory + (uint64_t)minutes.seats.first * DCC_SEAT_BYTES + round.seat +
           slot_offset(leg);
}

DCP_INLINED uint64_t source_of(struct round round, unsigned leg) {
    const struct party &party = minutes.parties[leg];
    if (leg == order.self)
        return legs[leg].in + round.first;
    if (!borrows_from(legs[leg]))
        return (uint64_t)inbox_of(leg);
    return party.source + (party.shape & SOURCE_SEATED ? round.seat : round.first);
}

/* In place, some data is already where it belongs. */
DCP_INLINED void set_copy(unsigned index, uint64_t from, uint64_t to, uint64_t bytes) {
    sweep.ranges[index] = {from, to, from == to ? 0 : bytes};
}

/* Takes a part off the front of a range that has a routed end. That is a whole run at its real
 * address, or else several short ones, which the sweep must look up packet by packet. */
DCP_INLINED struct range take_part(struct range *left) {
    struct range part = *left;
    uint64_t routed = (left->from & ROUTED ? left->from : left->to) & ~ROUTED;
    if (part.bytes && (left->from | left->to) & ROUTED) {
        struct run run = follow_route(routed);
        part.bytes = min(left->bytes, max(run.bytes, (uint64_t)SHORT_RUN_BYTES));
        if (run.bytes >= part.bytes) {
            part.from = left->from & ROUTED ? run.address : left->from;
            part.to = left->to & ROUTED ? run.address : left->to;
        }
    }
    *left = {left->from + part.bytes, left->to + part.bytes, left->bytes - part.bytes};
    return part;
}

DCP_OUTLINED void copy_routed(unsigned count) {
    struct range left = threadIdx.x < count ? sweep.ranges[threadIdx.x] : (struct range){0, 0, 0};
    do {
        if (threadIdx.x < count)
            sweep.ranges[threadIdx.x] = take_part(&left);
        __syncthreads();
        copy_ranges(count);
    } while (__syncthreads_or(left.bytes != 0));
}

/* Thread i has set range i. */
DCP_INLINED void copy_all(unsigned count) {
    if (is_routed())
        return copy_routed(count);
    __syncthreads();
    copy_ranges(count);
    __syncthreads();
}

DCP_INLINED void stage(struct round round) {
    const unsigned leg = threadIdx.x;
    bool is_staged = has_peer() && is_seated(legs[leg]);
    if (order.flags & DCC_COMMON) {
        for (unsigned earlier = 0; is_staged && earlier < leg; earlier++)
            is_staged = earlier == order.self || !is_seated(legs[earlier]);
        if (leg == 0)
            set_copy(0, 0, 0, 0);
        __syncthreads();
    }
    if (is_staged || (leg < order.legs && !(order.flags & DCC_COMMON)))
        set_copy(order.flags & DCC_COMMON ? 0 : leg, legs[leg].in + round.first,
                 own_slot(round, leg), is_staged ? bytes_in(round, legs[leg].in_bytes) : 0);
    copy_all(order.flags & DCC_COMMON ? 1 : order.legs);
}

/* Reduces `bytes` of all legs into one or two places. */
DCP_INLINED void reduce(struct round round, uint64_t bytes, uint64_t to, uint64_t also_to) {
    if (threadIdx.x < order.legs)
        sweep.ranges[threadIdx.x] = {source_of(round, threadIdx.x), 0, bytes};
    if (threadIdx.x < 2)
        sweep.results[threadIdx.x] = threadIdx.x ? also_to : to;
    __syncthreads();
    reduce_ranges();
    __syncthreads();
}

DCP_INLINED void take_one_shot(struct round round) {
    const unsigned leg = threadIdx.x;
    if (order.reduction)
        return reduce(round, bytes_in(round, legs->out_bytes), legs->out + round.first, 0);
    if (leg < order.legs)
        set_copy(leg, source_of(round, leg), legs[leg].out + round.first,
                 bytes_in(round, legs[leg].out_bytes));
    copy_all(order.legs);
}

/* In the first of two shots, the own leg's `in_bytes` are those of the slice, whoever has it. */
DCP_INLINED void make_slice(struct round round) {
    const struct dcc_leg &own = legs[order.self];
    uint64_t bytes = bytes_in(round, own.in_bytes), to = own.out ? own.out + round.first : 0;
    uint64_t slot = 0;
    for (unsigned peer = 0; peer < peer_count(); peer++)
        slot = legs[leg_of_peer(peer)].lent_result ? slot : own_slot(round, order.self);
    if (order.reduction)
        return reduce(round, bytes, to, slot);
    /* The second copy is made from the first, so that the slice crosses the link once. */
    if (threadIdx.x == 0)
        set_copy(0, source_of(round, order.root), to, bytes);
    copy_all(1);
    if (threadIdx.x == 0)
        set_copy(0, to, slot, slot ? bytes : 0);
    copy_all(1);
}

DCP_INLINED void take_slices(struct round round) {
    const unsigned leg = threadIdx.x;
    if (leg < order.legs) {
        const struct party &party = minutes.parties[leg];
        uint64_t from = party.result + (party.shape & RESULT_SEATED ? round.seat : round.first);
        if (!order.reduction && order.root == order.self)
            from = legs[leg].in + round.first;
        set_copy(leg, from, legs[leg].out + round.first,
                 leg == order.self ? 0 : bytes_in(round, legs[leg].out_bytes));
    }
    copy_all(order.legs);
}

/* By the whole block. False if the operation has failed. */
DCP_OUTLINED bool run_rounds(unsigned block) {
    uint32_t step = 0;
    for (uint64_t number = 0;; number++) {
        struct round round = {(number * minutes.width + block) * minutes.tile,
                              (uint64_t)block * DCC_SEAT_BYTES + number % 2 * HALF_BYTES};
        if (round.first >= minutes.longest)
            return true;
        if (minutes.is_staged) {
            stage(round);
            if (!pass_barrier(block, ++step))
                return false;
        }
        if (!(order.flags & DCC_TWO_SHOT)) {
            take_one_shot(round);
            continue;
        }
        make_slice(round);
        if (!pass_barrier(block, ++step))
            return false;
        take_slices(round);
    }
}

#endif
