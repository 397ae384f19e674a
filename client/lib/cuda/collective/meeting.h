/* The start of an operation, in its leading block: the parties exchange entries, and find out
 * whether they mean the same. Nothing here depends on the algorithm that a rank has chosen, so
 * ranks that disagree still meet. No output is written before they have agreed. */
#ifndef DCC_COLLECTIVE_MEETING_H
#define DCC_COLLECTIVE_MEETING_H

#include "client/lib/cuda/collective/cells.h"

static __shared__ struct {
    uint64_t launch; /* counting from 1 */
    bool has_begun;  /* until then, nothing of a peer's has been touched */
    uint64_t factor;
    uint64_t balances[DCC_MOST_LEGS]; /* this rank's, by leg */
    struct {
        uint64_t balance, longest;
    } entries[DCC_MOST_LEGS];
} meeting;

DCP_INLINED uint64_t mix(uint64_t hash, uint64_t value) {
    hash = (hash ^ value) * 0xbf58476d1ce4e5b9 + 0x9e3779b97f4a7c15;
    hash = (hash ^ hash >> 29) * 0x94d049bb133111eb;
    return hash ^ hash >> 32;
}

/* A send and its receive look for each other's key, since a rank may send to itself. */
DCP_INLINED uint64_t key_for(bool is_own) {
    bool is_receive = order.flags & (is_own ? DCC_RECEIVES : DCC_SENDS);
    return mix(order.key, 2 * meeting.launch + is_receive);
}

DCP_INLINED bool is_handed_over(void) {
    return peek(&order.report->handed_over) == meeting.launch;
}

/* A hash of what this rank gives the party, less one of what it expects from it. Each includes the
 * signature, so the terms of all ranks cancel only if every pair agrees on everything. Thus a rank
 * also learns of a mismatch between two others. */
DCP_INLINED uint64_t balance_of(unsigned leg) {
    unsigned self = order.self, party = leg;
    if (self == DCC_NO_LEG) {
        self = (order.flags & DCC_RECEIVES) != 0;
        party = !self;
    }
    uint64_t given = mix(order.digest, self << 8 | party);
    uint64_t taken = mix(order.digest, party << 8 | self);
    if (is_routed()) {
        bool dispatches = order.flags & DCC_DISPATCHES;
        for (unsigned i = leg * routing.experts; i < (leg + 1) * routing.experts; i++) {
            given = mix(given, routed_rows(dispatches ? routes.by_rank : routes.position, i));
            taken = mix(taken, routed_rows(dispatches ? routes.position : routes.by_rank, i));
        }
    } else if (order.flags & DCC_UNEVEN) {
        given = mix(given, legs[leg].in_bytes);
        taken = mix(taken, legs[leg].out_bytes);
    }
    return given - taken;
}

DCP_INLINED void describe_own_part(uint64_t entry[DCC_ENTRY_FIELDS]) {
    entry[DCC_KEY] = key_for(true);
    entry[DCC_BALANCE] = entry[DCC_LONGEST] = 0;
    entry[DCC_FACTOR] = meeting.factor;
    entry[DCC_SHAPE] = max(minutes.seats.count, 1U);
    for (unsigned leg = 0; leg < order.legs; leg++) {
        entry[DCC_BALANCE] += meeting.balances[leg];
        entry[DCC_LONGEST] = max(entry[DCC_LONGEST], max(legs[leg].in_bytes, legs[leg].out_bytes));
        if (leg != order.self && is_seated(legs[leg]))
            entry[DCC_SHAPE] |= STAGES_INPUT;
        if (leg != order.self && order.flags & DCC_TWO_SHOT && !legs[leg].lent_result)
            entry[DCC_SHAPE] |= STAGES_RESULT;
    }
    if (is_inline(entry[DCC_LONGEST]))
        entry[DCC_SHAPE] = STANDS_ASIDE | WIDTH_MASK;
}

DCP_INLINED void take_minutes(unsigned leg, const uint64_t entry[DCC_ENTRY_FIELDS]) {
    struct party &party = minutes.parties[leg];
    party.source = entry[DCC_SOURCE];
    party.result = entry[DCC_RESULT];
    party.factor = entry[DCC_FACTOR];
    party.shape = (uint32_t)entry[DCC_SHAPE];
    meeting.entries[leg] = {entry[DCC_BALANCE], entry[DCC_LONGEST]};
}

DCP_INLINED void send_entry(unsigned leg) {
    const struct dcc_leg &own = legs[leg];
    uint64_t entry[DCC_ENTRY_FIELDS];
    describe_own_part(entry);
    uint64_t seat = own.lent_seats + (uint64_t)minutes.seats.first * DCC_SEAT_BYTES;
    entry[DCC_SOURCE] = own.lent_in ? own.lent_in : seat + slot_offset(leg);
    entry[DCC_RESULT] = own.lent_result ? own.lent_result : seat + slot_offset(order.self);
    entry[DCC_SHAPE] |= (own.lent_in ? 0 : SOURCE_SEATED) | (own.lent_result ? 0 : RESULT_SEATED);
    if (lends_to(own) && own.lent_in)
        FENCE_FOR_SYSTEM(before_lending);
#pragma unroll
    for (unsigned field = 0; field < DCC_ENTRY_FIELDS; field++)
        poke_pair(&own_cell(leg)->entry[2 * field], entry[field],
                  generation_of(minutes.parties[leg].own));
}

DCP_INLINED bool read_entry(unsigned leg) {
    if (!find_cell(leg, key_for(false)))
        return false;
    struct pair pairs[DCC_ENTRY_FIELDS];
    uint64_t entry[DCC_ENTRY_FIELDS];
    bool is_whole = true;
#pragma unroll
    for (unsigned field = 0; field < DCC_ENTRY_FIELDS; field++)
        pairs[field] = peek_pair(&their_cell(leg)->entry[2 * field]);
#pragma unroll
    for (unsigned field = 0; field < DCC_ENTRY_FIELDS; field++) {
        is_whole &= pairs[field].is_of(generation_of(minutes.parties[leg].theirs));
        entry[field] = pairs[field].bits();
    }
    take_minutes(leg, entry);
    return is_whole;
}

DCP_INLINED bool receive_entry(unsigned leg) {
    if (!await([&] { return read_entry(leg); }, [] { return is_stopped() || is_handed_over(); }))
        return false;
    if (!borrows_from(legs[leg]))
        return true;
    /* Either a party that gives up sees this rank's entry and waits, or this sees that it has. */
    FENCE_IN_TOTAL_ORDER(before_borrowing);
    return !is_revoked(leg);
}

/* By one thread. Every party comes to the same result. */
DCP_INLINED bool settle(void) {
    uint64_t own[DCC_ENTRY_FIELDS];
    describe_own_part(own);
    uint64_t balance = own[DCC_BALANCE], longest = own[DCC_LONGEST];
    uint32_t width = own[DCC_SHAPE] & WIDTH_MASK, shapes = (uint32_t)own[DCC_SHAPE];
    for (unsigned peer = 0; peer < peer_count(); peer++) {
        unsigned leg = leg_of_peer(peer);
        balance += meeting.entries[leg].balance;
        if (own[DCC_SHAPE] & STANDS_ASIDE)
            continue;
        longest = max(longest, meeting.entries[leg].longest);
        width = min(width, minutes.parties[leg].shape & WIDTH_MASK);
        shapes |= minutes.parties[leg].shape;
    }
    if (order.self != DCC_NO_LEG)
        minutes.parties[order.self].factor = meeting.factor;
    /* At least what is inline, since only the leading block has that. */
    uint64_t tile = max(((longest + width - 1) / width + 1023) / 1024 * 1024,
                        (uint64_t)(DCC_SWEEP_BYTES >> spread_of(order.legs)));
    minutes.is_staged = shapes & STAGES_INPUT;
    if (shapes & (STAGES_INPUT | STAGES_RESULT))
        tile = min(tile, (uint64_t)slot_bytes());
    minutes.longest = longest;
    minutes.tile = tile;
    minutes.width = (uint32_t)min((uint64_t)width, max((longest + tile - 1) / tile, UINT64_C(1)));
    return balance == 0;
}

/* By the whole block, once it has its cells. False unless all have come and agree. */
DCP_OUTLINED bool meet(void) {
    const unsigned leg = threadIdx.x;
    if (leg < order.legs)
        meeting.balances[leg] = balance_of(leg);
    if (leg == 0)
        meeting.has_begun = true;
    if (__syncthreads_or(has_peer() && is_due_for_refresh(leg)))
        refresh_cells();
    if (has_peer())
        send_entry(leg);
    push_inline_data();
    if (!__syncthreads_and(!has_peer() || receive_entry(leg)))
        return false;
    return __syncthreads_and(threadIdx.x != 0 || settle());
}

#endif
