/* The serving kernel. The first of its blocks to run leads it: that alone talks to the host, and
 * calls the others to each chore. It never waits for a peer or for the daemon. Only its own library
 * opens its gates, and does so also after a failure. */
#include "client/lib/cuda/serve.h"

#include "client/lib/cuda/collective/seats.h"
#include "client/lib/cuda/copier.h"
#include "proto/kernels/gpu/flat.h"
#include "proto/kernels/gpu/general.h"

#define BLOCK_PAUSE 100 /* nanoseconds between looks at the desk */
#define HOST_PAUSE 1000 /* and between looks at the gate */

/* The desk's `departures` counts the blocks that have done the latest chore, and those that have
 * left. */
#define HAS_WORKED 1U
#define HAS_LEFT (1U << 16)

#define SEATS_ARE_KNOWN (1U << 16)

enum chore_kind {
    LEAVE,
    UNPACK,
    PACK,
    RUN_TABLE,
    CHORE_KINDS
};

/* Its kind, plus either a gate times CHORE_KINDS or the address of a table. */
static __shared__ uint64_t chore;
static __shared__ unsigned width; /* in blocks */

/* ---- Chores, by a whole block */

/* The table lies in pinned memory, and every thread reads it again and again. */
DCP_OUTLINED void run_table(const struct dcp_short_table *given, unsigned block) {
    static __shared__ struct dcp_short_table table;
    if (threadIdx.x == 0)
        table.head = given->head;
    __syncthreads();
    for (unsigned i = threadIdx.x; i < table.head.bytes / sizeof *table.words; i += blockDim.x)
        table.words[i] = given->words[i];
    __syncthreads();
    const char *bytes = (const char *)table.words;
    const unsigned tiles_at_once = blockDim.x / DCP_TILE_THREADS;
    const unsigned thread = threadIdx.x % DCP_TILE_THREADS;
    for (uint64_t tile = threadIdx.x / DCP_TILE_THREADS * width + block; tile < table.head.tiles;
         tile += tiles_at_once * width) {
        if (table.head.is_flat)
            flat::run_tile(bytes, table.head.works, tile, thread);
        else
            general::run_tile(bytes, table.head.works, tile, thread);
    }
}

/* Afterwards, thread 0 has published what the block wrote. */
DCP_OUTLINED void do_chore(const struct dcc_gate_words *words, unsigned block) {
    const unsigned kind = chore % CHORE_KINDS;
    if (kind == RUN_TABLE)
        run_table((const struct dcp_short_table *)(chore - kind), block);
    else
        run_copies(words, (uint32_t)(chore / CHORE_KINDS), kind == PACK, block, width);
    __syncthreads();
    if (threadIdx.x == 0)
        FENCE_FOR_SYSTEM(publish_chore);
}

/* ---- The other blocks */

DCP_INLINED void follow(const struct dcc_serving &serving, unsigned ticket) {
    struct dcc_desk *desk = serving.server.desk;
    if (threadIdx.x == 0) {
        uint32_t seats = 0;
        await_surely([&] { return seats = peek(&desk->seats); }, BLOCK_PAUSE);
        width = seats - SEATS_ARE_KNOWN;
    }
    __syncthreads();
    for (uint32_t calls = 0; ticket < width; calls++) {
        if (threadIdx.x == 0) {
            await_surely([&] { return peek(&desk->outcome) != calls; }, BLOCK_PAUSE);
            FENCE_FOR_SYSTEM(see_call);
            chore = peek(&desk->chore);
        }
        __syncthreads();
        if (chore == LEAVE)
            break;
        do_chore(serving.words, ticket);
        if (threadIdx.x == 0)
            atomicAdd(&desk->departures, HAS_WORKED);
    }
    if (threadIdx.x == 0) {
        FENCE_FOR_BLOCKS(leave_desk);
        atomicAdd(&desk->departures, HAS_LEFT);
    }
}

/* ---- The leader. What follows is for its thread 0, unless it says otherwise. */

struct leader {
    const struct dcc_serving &serving;
    struct seats seats;
    uint32_t index; /* of the gate that it is at */
    uint32_t calls;
};

DCP_INLINED void take_seats(struct leader &leader) {
    const struct dcc_server &server = leader.serving.server;
    if (server.blocks > 1)
        leader.seats = take_wide_seats(server.seating, server.wide_seats, server.blocks);
    width = max(leader.seats.count, 1U);
    poke(&server.desk->seats, SEATS_ARE_KNOWN + width);
}

/* The host sets `reached` itself for the first gate of a graph's launch. */
DCP_INLINED void arrive(const struct leader &leader) {
    const struct dcc_serving &serving = leader.serving;
    if (leader.index > 0 || !serving.flags[0]) {
        FENCE_FOR_SYSTEM(report_arrival);
        poke(&serving.words->reached, serving.first + leader.index);
        return;
    }
    for (unsigned i = 0; i < 3; i++) {
        FENCE_FOR_SYSTEM(order_flags);
        poke(serving.flags[i], 1U);
    }
}

DCP_INLINED uint64_t gate_chore(const struct leader &leader, enum chore_kind kind) {
    return (uint64_t)(leader.serving.first + leader.index) * CHORE_KINDS + kind;
}

DCP_INLINED bool has_copies(const struct leader &leader) {
    const struct dcc_copies *copies = leader.serving.words->copies;
    return copies && copies->gate == leader.serving.first + leader.index;
}

DCP_INLINED uint64_t await_chore(struct leader &leader) {
    const struct dcc_serving &serving = leader.serving;
    for (; leader.index < serving.count; leader.index++) {
        uint64_t table = 0;
        auto has_news = [&] {
            table = peek(&serving.words->errand);
            return table || has_reached(peek(&serving.words->opened), serving.first + leader.index);
        };
        await_surely(has_news, HOST_PAUSE);
        FENCE_FOR_SYSTEM(see_host);
        if (table)
            return table + RUN_TABLE;
        if (has_copies(leader))
            return gate_chore(leader, UNPACK);
    }
    return LEAVE;
}

/* Says that the last chore is done, and waits for the next. A gate without copies is passed in
 * silence, since the host then waits for a later one. */
DCP_INLINED uint64_t choose_chore(struct leader &leader) {
    switch (chore % CHORE_KINDS) {
    case UNPACK:
        return gate_chore(leader, PACK);
    case PACK:
        if (++leader.index < leader.serving.count)
            arrive(leader);
        break;
    case RUN_TABLE:
        poke(&leader.serving.words->errand, (uint64_t)0);
    }
    return await_chore(leader);
}

DCP_INLINED void call_followers(struct leader &leader) {
    struct dcc_desk *desk = leader.serving.server.desk;
    poke(&desk->chore, chore);
    FENCE_FOR_SYSTEM(publish_call);
    poke(&desk->outcome, ++leader.calls);
}

DCP_INLINED void await_followers(const struct leader &leader) {
    uint32_t *departures = &leader.serving.server.desk->departures;
    await_surely([&] { return peek(departures) % HAS_LEFT == width - 1; }, BLOCK_PAUSE);
    atomicAdd(departures, 1 - width);
    FENCE_FOR_SYSTEM(see_followers);
}

/* Every launch of a graph uses the same numbers, so it closes the gates again. */
DCP_INLINED void close_up(const struct leader &leader) {
    const struct dcc_server &server = leader.serving.server;
    struct dcc_desk *desk = server.desk;
    await_surely([&] { return peek(&desk->departures) / HAS_LEFT == server.blocks - 1; },
                 BLOCK_PAUSE);
    FENCE_FOR_BLOCKS(clear_desk);
    desk->tickets = desk->seats = desk->outcome = desk->departures = 0;
    desk->chore = 0;
    give_seats(server.seating, leader.seats);
    if (leader.serving.flags[0])
        poke(&leader.serving.words->opened, 0U);
    arrive(leader);
}

/* By the whole block. */
DCP_INLINED void lead(const struct dcc_serving &serving) {
    struct leader leader = {serving, {0, 0}, 0, 0};
    if (threadIdx.x == 0) {
        take_seats(leader);
        arrive(leader);
        chore = LEAVE;
    }
    for (;;) {
        if (threadIdx.x == 0) {
            chore = choose_chore(leader);
            call_followers(leader);
        }
        __syncthreads();
        if (chore == LEAVE)
            break;
        do_chore(serving.words, 0);
        if (threadIdx.x == 0)
            await_followers(leader);
    }
    if (threadIdx.x == 0)
        close_up(leader);
}

extern "C" __global__ void __launch_bounds__(DCC_MOST_THREADS, 1)
    dcc_serve(const __grid_constant__ struct dcc_serving serving) {
    static __shared__ unsigned ticket;
    if (!serving.server.blocks)
        return;
    /* Blocks start in no promised order, and those that wait for the leader could keep it out. */
    if (threadIdx.x == 0)
        ticket = atomicAdd(&serving.server.desk->tickets, 1);
    __syncthreads();
    if (ticket)
        follow(serving, ticket);
    else
        lead(serving);
}
