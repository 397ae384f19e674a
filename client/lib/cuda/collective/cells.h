/* The life of a cell: claimed by its writer, filled, found by its reader, and acknowledged or
 * revoked. Unless it says otherwise, a function here is for the thread of one peer's leg. */
#ifndef DCC_COLLECTIVE_CELLS_H
#define DCC_COLLECTIVE_CELLS_H

#include "client/lib/cuda/collective/sweep.h"

/* Words are not cleared after use, so one that was last written 2^32 turns ago would pass for new.
 * Hence the writer refreshes them all at this period. */
#define REFRESH_TURNS (1U << 30)

/* Generations wrap this early in a cell's life, so that every test run meets a wrap. */
#define TURNS_TO_WRAP 8U

/* Makes a number that no acknowledgement of the cell has. */
#define BUSY (1U << 31)

DCP_INLINED uint32_t generation_of(struct turn turn) {
    return turn.number - TURNS_TO_WRAP;
}

DCP_INLINED struct dcc_cell *own_cell(unsigned leg) {
    return &legs[leg].far->cells[minutes.parties[leg].own.cell];
}

DCP_INLINED const struct dcc_cell *their_cell(unsigned leg) {
    return &legs[leg].near->cells[minutes.parties[leg].theirs.cell];
}

DCP_INLINED dcc_word *inline_words(struct dcc_port *port, struct turn turn) {
    return (dcc_word *)(port + 1) + turn.cell * (order.inline_bytes / 4);
}

/* Operations of a group may wait on several streams and in graphs, in any order, so none has a
 * fixed cell. Two will do for a single stream. */
DCP_INLINED bool claim_cell(unsigned leg) {
    struct dcc_port *port = legs[leg].near;
    for (uint32_t cell = 0; cell < DCC_CELLS; cell++) {
        uint32_t latest = peek(&port->acknowledged[cell]);
        if (atomicCAS(&port->claimed[cell], latest, latest ^ BUSY) == latest) {
            minutes.parties[leg].own = {cell, latest + 1, true};
            return true;
        }
    }
    return false;
}

DCP_INLINED bool is_due_for_refresh(unsigned leg) {
    return (generation_of(minutes.parties[leg].own) + 1) % REFRESH_TURNS == 0;
}

/* By the whole block. */
DCP_OUTLINED void refresh_cells(void) {
    for (unsigned leg = 0; leg < order.legs; leg++) {
        if (leg == order.self || !is_due_for_refresh(leg))
            continue;
        struct turn turn = minutes.parties[leg].own;
        dcc_word past = word_of(0, generation_of(turn) - 1);
        EACH_INDEX(i, order.inline_bytes / 4)
        poke(inline_words(legs[leg].far, turn) + i, past);
        EACH_INDEX(i, DCC_MOST_BLOCKS)
        poke(&own_cell(leg)->steps[i], past);
        if (threadIdx.x == 0)
            poke(&own_cell(leg)->revoked, turn.number - 1);
    }
    FENCE_FOR_SYSTEM(after_refresh);
    __syncthreads();
}

DCP_INLINED bool find_cell(unsigned leg, uint64_t key) {
    struct pair keys[DCC_CELLS];
#pragma unroll
    for (unsigned cell = 0; cell < DCC_CELLS; cell++)
        keys[cell] = peek_pair(&legs[leg].near->cells[cell].entry[2 * DCC_KEY]);
    struct turn found = {0, 0, false};
#pragma unroll
    for (unsigned cell = 0; cell < DCC_CELLS; cell++) {
        uint32_t generation = (uint32_t)(keys[cell].low >> 32);
        if (keys[cell].bits() == key && keys[cell].is_of(generation))
            found = {cell, generation + TURNS_TO_WRAP, true};
    }
    minutes.parties[leg].theirs = found;
    return found.exists;
}

/* ---- Inline data, by the whole block. Threads are dealt out to the peers in turn. */

DCP_INLINED void push_inline_data(void) {
    const unsigned peers = peer_count();
    if (!peers || threadIdx.x >= blockDim.x / peers * peers)
        return;
    const unsigned leg = leg_of_peer(threadIdx.x % peers);
    const struct turn turn = minutes.parties[leg].own;
    const unsigned bytes = is_inline(legs[leg].in_bytes) ? (unsigned)legs[leg].in_bytes : 0;
    for (unsigned at = threadIdx.x / peers * DCP_PACKET_BYTES; at < bytes;
         at += blockDim.x / peers * DCP_PACKET_BYTES) {
        struct packet packet = load(legs[leg].in + at, bytes - at);
        dcc_word *words = inline_words(legs[leg].far, turn) + at / 4;
        poke_pair(words, packet.low, generation_of(turn));
        poke_pair(words + 2, packet.high, generation_of(turn));
    }
}

DCP_INLINED struct packet *inbox_of(unsigned leg) {
    return inbox + (leg - (leg > order.self)) * order.inline_bytes / DCP_PACKET_BYTES;
}

DCP_INLINED bool gather_inline_data(void) {
    const unsigned peers = peer_count();
    if (!peers || threadIdx.x >= blockDim.x / peers * peers)
        return true;
    const unsigned leg = leg_of_peer(threadIdx.x % peers);
    const struct turn turn = minutes.parties[leg].theirs;
    const unsigned bytes = is_inline(legs[leg].out_bytes) ? (unsigned)legs[leg].out_bytes : 0;
    for (unsigned at = threadIdx.x / peers * DCP_PACKET_BYTES; at < bytes;
         at += blockDim.x / peers * DCP_PACKET_BYTES) {
        const dcc_word *words = inline_words(legs[leg].near, turn) + at / 4;
        struct pair low, high;
        auto has_come = [&] {
            low = peek_pair(words);
            high = peek_pair(words + 2);
            return low.is_of(generation_of(turn)) && high.is_of(generation_of(turn));
        };
        if (!await(has_come, [] { return is_stopped(); }))
            return false;
        inbox_of(leg)[at / DCP_PACKET_BYTES] = {low.bits(), high.bits()};
    }
    return true;
}

/* ---- The end of a turn */

DCP_INLINED void acknowledge(unsigned leg) {
    struct turn turn = minutes.parties[leg].theirs;
    poke(&legs[leg].far->acknowledged[turn.cell], turn.number);
}

DCP_INLINED bool is_acknowledged(unsigned leg) {
    struct turn turn = minutes.parties[leg].own;
    return has_reached(peek(&legs[leg].near->acknowledged[turn.cell]), turn.number);
}

/* Says that this rank reads nothing more of the party's, and may now change what it has lent. */
DCP_INLINED void revoke(unsigned leg) {
    poke(&own_cell(leg)->revoked, minutes.parties[leg].own.number);
}

DCP_INLINED bool is_revoked(unsigned leg) {
    return has_reached(peek(&their_cell(leg)->revoked), minutes.parties[leg].theirs.number);
}

/* The party may acknowledge a cell early, but until now this rank might have had to revoke it. */
DCP_INLINED void release_cell(unsigned leg) {
    struct turn turn = minutes.parties[leg].own;
    poke(&legs[leg].near->claimed[turn.cell], turn.number);
}

/* Frees a cell that the party will never acknowledge. A turn that has written nothing does not
 * count, since it may be the one that refreshes the cell. */
DCP_INLINED void withdraw(unsigned leg, bool has_written) {
    struct turn turn = minutes.parties[leg].own;
    if (has_written)
        poke(&legs[leg].near->acknowledged[turn.cell], turn.number);
    poke(&legs[leg].near->claimed[turn.cell], turn.number - !has_written);
}

/* ---- Barriers */

/* By the whole block, with the same block of every party. What each has written before is then
 * visible to the others. False if the operation has failed. */
DCP_OUTLINED bool pass_barrier(unsigned block, uint32_t step) {
    const unsigned leg = threadIdx.x;
    bool passed = true;
    __syncthreads();
    if (has_peer() && !(minutes.parties[leg].shape & STANDS_ASIDE)) {
        const uint32_t theirs = generation_of(minutes.parties[leg].theirs);
        FENCE_FOR_SYSTEM(before_arrival);
        poke(&own_cell(leg)->steps[block], word_of(step, generation_of(minutes.parties[leg].own)));
        auto has_arrived = [&] {
            dcc_word word = peek(&their_cell(leg)->steps[block]);
            return word >> 32 == theirs && has_reached((uint32_t)word, step);
        };
        passed = await(has_arrived, [&] { return is_revoked(leg) || is_stopped(); });
        FENCE_FOR_SYSTEM(after_arrivals);
    }
    return __syncthreads_and(passed);
}

#endif
