/* What the threads of a block share about their operation. */
#ifndef DCC_COLLECTIVE_BLOCK_H
#define DCC_COLLECTIVE_BLOCK_H

#include "client/lib/cuda/collective/seats.h"

#define EACH_INDEX(index, count) \
    for (unsigned index = threadIdx.x; index < (count); index += blockDim.x)

/* One use of a cell. */
struct turn {
    uint32_t cell, number;
    bool exists;
};

/* An entry's shape has the writer's number of blocks, and these. */
#define WIDTH_MASK 0xffU
#define STAGES_INPUT (1U << 8) /* for some party */
#define STAGES_RESULT (1U << 9)
#define SOURCE_SEATED (1U << 10) /* the address is that of a slot in the writer's first seat */
#define RESULT_SEATED (1U << 11)
/* All its legs are inline. So it has no part in the rounds, and does not narrow them. */
#define STANDS_ASIDE (1U << 12)

struct party {
    struct turn own, theirs;
    uint64_t source, result, factor; /* from its entry */
    uint32_t shape;
};

/* What the leading block has learnt from the parties, and tells the other blocks. */
struct minutes {
    struct party parties[DCC_MOST_LEGS];
    uint64_t longest; /* of all parties' legs */
    uint64_t tile;    /* what a block takes of a leg in a round */
    struct seats seats;
    uint32_t width; /* in blocks */
    bool is_staged; /* some party passes its input through its seats */
};

static_assert(sizeof(struct minutes) <= DCC_MINUTES_BYTES, "they fit the seating");

static __shared__ struct dcc_order order;
static __shared__ struct dcc_leg legs[DCC_MOST_LEGS];
static __shared__ struct dcc_routing routing;
static __shared__ struct minutes minutes;
static __shared__ char *seat_memory;

/* The inline data of all peers. */
static __shared__ struct packet inbox[DCC_INLINE_BYTES / DCP_PACKET_BYTES];

DCP_INLINED void copy_words(void *to, const void *from, unsigned bytes) {
    EACH_INDEX(i, bytes / 8)
    ((uint64_t *)to)[i] = ((const uint64_t *)from)[i];
}

/* In the protocol, thread i of a block deals with the party of leg i. */
DCP_INLINED bool has_peer(void) {
    return threadIdx.x < order.legs && threadIdx.x != order.self;
}

DCP_INLINED unsigned peer_count(void) {
    return order.legs - (order.self != DCC_NO_LEG);
}

DCP_INLINED unsigned leg_of_peer(unsigned peer) {
    return peer + (peer >= order.self);
}

DCP_INLINED bool is_routed(void) {
    return order.flags & (DCC_DISPATCHES | DCC_COMBINES);
}

/* How a leg's bytes get to the other party. Both know their number. */
DCP_INLINED bool is_inline(uint64_t bytes) {
    return bytes <= order.inline_bytes;
}

DCP_INLINED bool is_seated(const struct dcc_leg &leg) {
    return !is_inline(leg.in_bytes) && !leg.lent_in;
}

/* Whether the party reads this rank's memory, and whether this rank reads the party's. */
DCP_INLINED bool lends_to(const struct dcc_leg &leg) {
    return !is_inline(leg.in_bytes) || order.flags & DCC_TWO_SHOT;
}

DCP_INLINED bool borrows_from(const struct dcc_leg &leg) {
    return !is_inline(leg.out_bytes) || order.flags & DCC_TWO_SHOT;
}

/* A seat has two halves, for alternate rounds, and each half has a slot for each leg. In two shots
 * the rank's own slot holds its result. */
#define HALF_BYTES (DCC_SEAT_BYTES / 2)

DCP_INLINED unsigned slot_bytes(void) {
    return (order.flags & DCC_COMMON ? HALF_BYTES : HALF_BYTES / order.legs) / 1024 * 1024;
}

DCP_INLINED unsigned slot_offset(unsigned leg) {
    return order.flags & DCC_COMMON ? 0 : leg * slot_bytes();
}

DCP_INLINED bool is_stopped(void) {
    return peek(order.stop);
}

#endif
