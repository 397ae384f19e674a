/* The collective kernel, from an operation's start to its end. The first of its blocks to run leads
 * it: that meets the peers, tells the other blocks what was agreed, and closes the operation. */
#include "client/lib/cuda/collective/rounds.h"
#include "client/lib/cuda/copier.h"

#define BLOCK_PAUSE 32  /* nanoseconds between looks at the desk */
#define HOST_PAUSE 2000 /* and between looks at a report */

/* Cells and seats that stay taken for so many nanoseconds belong to operations that wait, perhaps
 * for this one. So it goes to the daemon. */
#define ROOM_PATIENCE 10000000

enum outcome {
    UNDECIDED,
    AGREED,
    DISMISSED
};

#define SEATS_ARE_KNOWN (1U << 16)
#define FAILED_DEPARTURE (1U << 16)

static __shared__ struct dcc_seating *seating;

DCP_INLINED void report_state(enum dcc_kernel_state state) {
    poke(&order.report->progress, meeting.launch << DCC_STATE_BITS | state);
}

/* ---- The other blocks */

DCP_INLINED bool is_needed(unsigned ticket) {
    uint32_t seats = 0, outcome = UNDECIDED;
    await_surely([&] { return seats = peek(&order.desk->seats); }, BLOCK_PAUSE);
    minutes.seats = {seats >> 8 & 0xff, seats & 0xff};
    if (ticket >= minutes.seats.count)
        return false;
    await_surely([&] { return outcome = peek(&order.desk->outcome); }, BLOCK_PAUSE);
    FENCE_FOR_BLOCKS(after_outcome);
    return outcome == AGREED;
}

DCP_OUTLINED void follow(unsigned ticket) {
    bool succeeded = true;
    if (__syncthreads_or(threadIdx.x == 0 && is_needed(ticket))) {
        const uint64_t *told = seating->minutes[minutes.seats.first];
        __syncthreads();
        copy_words(&minutes, told, sizeof minutes);
        __syncthreads();
        if (ticket < minutes.width)
            succeeded = (!is_routed() || read_routes()) && run_rounds(ticket);
    }
    __syncthreads();
    if (threadIdx.x == 0) {
        FENCE_FOR_BLOCKS(before_departure);
        atomicAdd(&order.desk->departures, 1 + (succeeded ? 0 : FAILED_DEPARTURE));
    }
}

DCP_INLINED void tell_followers(enum outcome outcome) {
    if (minutes.seats.count < 2)
        return;
    copy_words(seating->minutes[minutes.seats.first], &minutes, sizeof minutes);
    __syncthreads();
    if (threadIdx.x == 0) {
        FENCE_FOR_BLOCKS(before_outcome);
        poke(&order.desk->outcome, outcome);
    }
}

/* By one thread. False if one of them has failed. */
DCP_INLINED bool await_followers(void) {
    struct dcc_desk *desk = order.desk;
    uint32_t departures = 0;
    if (order.blocks == 1)
        return true;
    await_surely(
        [&] {
            return (departures = peek(&desk->departures)) % FAILED_DEPARTURE + 1 == order.blocks;
        },
        BLOCK_PAUSE);
    FENCE_FOR_BLOCKS(after_departures);
    desk->tickets = desk->seats = desk->outcome = desk->departures = 0;
    return departures < FAILED_DEPARTURE;
}

/* ---- Starting. Each of these waits for memory, so each has a warp of its own. */

DCP_INLINED void announce(uint32_t *const flags[3], enum dcc_kernel_state state) {
    poke(&order.report->reached_at, clock_now());
    report_state(state);
    for (unsigned i = 0; i < 3 && flags[i]; i++)
        poke(flags[i], 1U);
}

DCP_INLINED void read_factor(void) {
    struct packet factor = {order.factor, 0};
    if (order.factor_address)
        factor = load((uint64_t)order.factor_address, dcp_element_size(order.type));
    meeting.factor = factor.low;
}

DCP_INLINED bool has_lane(void) {
    return !order.lane || peek(order.lane) >= order.after;
}

template <typename Take> DCP_INLINED bool await_room(Take take) {
    uint64_t since = 0;
    return await(take, [&] {
        since = since && has_lane() ? since : clock_now();
        return clock_now() - since > ROOM_PATIENCE || is_stopped() || is_handed_over();
    });
}

DCP_INLINED bool find_seats(void) {
    struct seats seats = {0, 0};
    if (order.blocks > 1) {
        seats = take_wide_seats(seating, order.wide_seats, order.blocks);
        poke(&order.desk->seats, SEATS_ARE_KNOWN | seats.first << 8 | seats.count);
    }
    auto has_seat = [&] { return (seats = take_spare_seat(seating)).count; };
    bool is_ready = seats.count || !order.stages || await_room(has_seat);
    minutes.seats = seats;
    return is_ready;
}

DCP_INLINED bool get_ready(uint32_t *const flags[3]) {
    const unsigned leg = threadIdx.x;
    const bool sends = order.flags & DCC_SENDS;
    bool is_ready = true;
    if (leg < order.legs)
        minutes.parties[leg] = {};
    if (has_peer())
        is_ready = await_room([&] { return has_lane() && claim_cell(leg); });
    else if (threadIdx.x == 32)
        is_ready = !is_stopped();
    else if (threadIdx.x == 96)
        is_ready = find_seats();
    if (threadIdx.x == 64 && !sends)
        announce(flags, DCC_KERNEL_STARTED);
    if (threadIdx.x == 64)
        read_factor();
    is_ready = __syncthreads_and(is_ready);
    /* A send's envelope says whether its kernel takes part, so the host must not hear before. */
    if (threadIdx.x == 64 && sends)
        announce(flags, is_ready ? DCC_KERNEL_STARTED : DCC_KERNEL_REFUSED);
    return is_ready && (!is_routed() || read_routes());
}

/* ---- Ending */

DCP_INLINED bool close_leg(unsigned leg) {
    /* A party that has given up may have changed its memory while this rank was reading it. */
    if (borrows_from(legs[leg])) {
        FENCE_FOR_SYSTEM(after_borrowing);
        if (is_revoked(leg))
            return false;
    }
    acknowledge(leg);
    if (!lends_to(legs[leg]))
        return true;
    /* The party's cell may have gone on to another operation, so a revocation there says nothing.
     */
    return await([&] { return is_acknowledged(leg); }, [] { return is_stopped(); });
}

/* By one thread. */
DCP_INLINED void make_way(void) {
    give_seats(seating, minutes.seats);
    if (order.lane)
        atomicMax((unsigned long long *)order.lane, order.number);
}

DCP_INLINED void report_end(enum dcc_kernel_state state) {
    struct dcc_report *report = order.report;
    if (order.flags & DCC_REPLAYED)
        order.desk->launches = order.launch + meeting.launch;
    if (state == DCC_KERNEL_FAILED && !peek(&report->first_failed))
        poke(&report->first_failed, meeting.launch);
    poke(&report->ended_at, clock_now());
    FENCE_FOR_SYSTEM(before_report);
    report_state(state);
}

/* A party whose entry is not here will see the revocation before it reads anything. */
DCP_INLINED bool may_be_reading(unsigned leg) {
    const struct party &party = minutes.parties[leg];
    return meeting.has_begun && lends_to(legs[leg]) &&
           (party.theirs.exists || find_cell(leg, key_for(false))) && !is_acknowledged(leg) &&
           !is_revoked(leg);
}

/* The stream goes on, and may reuse the buffers, only once the peers have let go of them. */
DCP_INLINED void retreat(void) {
    for (uint32_t reported = 0;; __nanosleep(HOST_PAUSE)) {
        uint32_t stragglers = 0;
        for (unsigned peer = 0; peer < peer_count(); peer++)
            stragglers |= may_be_reading(leg_of_peer(peer)) << leg_of_peer(peer);
        if (!stragglers || peek(&order.report->abandoned))
            break;
        if (stragglers != reported) {
            poke(&order.report->stragglers, reported = stragglers);
            FENCE_FOR_SYSTEM(before_stragglers);
            report_state(DCC_KERNEL_RETREATING);
        }
    }
    make_way();
    report_end(DCC_KERNEL_FAILED);
}

/* The daemon runs the operation, and this block stands in for its gates. */
DCP_INLINED void hand_over(void) {
    struct dcc_report *report = order.report;
    if (has_peer() && minutes.parties[threadIdx.x].own.exists)
        withdraw(threadIdx.x, meeting.has_begun);
    if (threadIdx.x == 0)
        make_way();
    if (threadIdx.x == 0 && order.factor_address)
        *order.fetched = meeting.factor;
    if (is_routed() && threadIdx.x < route_count()) {
        order.fetched[threadIdx.x] = routing.by_rank[threadIdx.x];
        order.fetched[route_count() + threadIdx.x] = routing.by_expert[threadIdx.x];
    }
    play_gates(&report->words, peek(&report->first_gate), peek(&report->gates));
    if (threadIdx.x == 0)
        report_end(DCC_KERNEL_DONE);
}

/* Only the host knows why, and it sets the group's failure flag before it stops the kernel. */
DCP_OUTLINED void give_up(bool has_agreed) {
    if (has_peer() && meeting.has_begun)
        revoke(threadIdx.x);
    __syncthreads();
    bool is_over = false;
    if (threadIdx.x == 0) {
        FENCE_IN_TOTAL_ORDER(after_revoking);
        if (!has_agreed)
            report_state(DCC_KERNEL_REFUSED);
        await_surely([&] { return (is_over = is_stopped()) || (!has_agreed && is_handed_over()); },
                     HOST_PAUSE);
        FENCE_FOR_SYSTEM(after_verdict);
    }
    if (!__syncthreads_or(is_over))
        hand_over();
    else if (threadIdx.x == 0)
        retreat();
}

DCP_INLINED void note_agreement(void) {
    poke(&order.report->agreed_at, clock_now());
    if (is_routed())
        poke(&order.report->bytes,
             max(routes.by_rank[route_count()], routes.position[route_count()]) *
                 routing.row_bytes);
}

DCP_INLINED void lead(uint32_t *const flags[3]) {
    bool has_agreed = get_ready(flags) && meet();
    tell_followers(has_agreed ? AGREED : DISMISSED);
    if (has_agreed && threadIdx.x == 0)
        note_agreement();
    bool is_sound = has_agreed && __syncthreads_and(gather_inline_data()) && run_rounds(0);
    is_sound = __syncthreads_and((threadIdx.x != 0 || await_followers()) && is_sound);
    is_sound = is_sound && __syncthreads_and(!has_peer() || close_leg(threadIdx.x));
    if (!is_sound)
        return give_up(has_agreed);
    if (has_peer())
        release_cell(threadIdx.x);
    if (threadIdx.x == 0) {
        make_way();
        report_end(DCC_KERNEL_DONE);
    }
}

/* ---- Launches */

DCP_INLINED void run_order(const struct dcc_launch_head *head, const uint64_t *words) {
    static __shared__ unsigned ticket;
    const struct dcc_order *given = (const struct dcc_order *)words;
    const struct dcc_leg *given_legs = (const struct dcc_leg *)(given + 1);
    copy_words(&order, given, sizeof order);
    copy_words(legs, given_legs, given->legs * sizeof *legs);
    if (given->flags & (DCC_DISPATCHES | DCC_COMBINES))
        copy_words(&routing, given_legs + given->legs, sizeof routing);
    /* Blocks start in no promised order, and those that wait for the leader could keep it out. */
    if (threadIdx.x == 0)
        ticket = given->blocks > 1 ? atomicAdd(&given->desk->tickets, 1) : 0;
    if (threadIdx.x == 32) {
        seating = head->seating;
        meeting.has_begun = false;
        seat_memory = head->seats;
        meeting.launch =
            1 + (given->flags & DCC_REPLAYED ? given->desk->launches - given->launch : 0);
    }
    __syncthreads();
    if (ticket)
        follow(ticket);
    else
        lead(head->flags);
}

extern "C" __global__ void __launch_bounds__(DCC_MOST_THREADS, 1)
    dcc_run_collective(const __grid_constant__ struct dcc_launch launch) {
    unsigned index = 0;
    if (!launch.head.seating)
        return;
    while (blockIdx.x >= launch.head.ends[index])
        index++;
    run_order(&launch.head, launch.words + launch.head.words[index]);
}
