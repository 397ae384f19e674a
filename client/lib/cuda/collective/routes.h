/* Dispatch and combine. On the side that is ordered by rank, each leg is one run of rows. On the
 * side that is ordered by expert it is a run for each expert, so there a leg has a *routed*
 * address: a position in all legs' bytes end to end, which these tables turn into a real one. */
#ifndef DCC_COLLECTIVE_ROUTES_H
#define DCC_COLLECTIVE_ROUTES_H

#include "client/lib/cuda/collective/block.h"

#define ROUTED (UINT64_C(1) << 63)

static_assert(DCC_MOST_ROUTES <= DCC_MOST_THREADS, "a thread for each");

/* Each has the rows ahead of a route, and then those of all. */
typedef uint64_t route_table[DCC_MOST_ROUTES + 1];

static __shared__ struct {
    route_table by_rank;   /* in the buffer that is ordered so */
    route_table position;  /* of the other buffer's rows, if they were ordered by rank too */
    route_table by_expert; /* in that buffer */
    uint64_t buffer;
} routes;

DCP_INLINED unsigned route_count(void) {
    return order.legs * (unsigned)routing.experts;
}

DCP_INLINED unsigned index_by_expert(unsigned route) {
    return route % (unsigned)routing.experts * order.legs + route / (unsigned)routing.experts;
}

DCP_INLINED void sum_up_tables(void) {
    const unsigned at = threadIdx.x + 1;
    uint64_t *const tables[] = {routes.by_rank, routes.position, routes.by_expert};
    for (unsigned distance = 1; distance < route_count(); distance *= 2) {
        bool adds = at <= route_count() && at > distance;
        uint64_t earlier[3];
#pragma unroll
        for (unsigned i = 0; i < 3; i++)
            earlier[i] = adds ? tables[i][at - distance] : 0;
        __syncthreads();
#pragma unroll
        for (unsigned i = 0; i < 3; i++)
            if (adds)
                tables[i][at] += earlier[i];
        __syncthreads();
    }
}

/* Until now, each leg has named the whole of both buffers. */
DCP_INLINED void lay_out_leg(struct dcc_leg &leg, unsigned first, unsigned end) {
    uint64_t row = routing.row_bytes;
    uint64_t flat = routes.by_rank[first] * row, flat_bytes = routes.by_rank[end] * row - flat;
    uint64_t routed = routes.position[first] * row,
             routed_bytes = routes.position[end] * row - routed;
    if (order.flags & DCC_DISPATCHES)
        leg = {leg.in + flat,
               ROUTED | routed,
               flat_bytes,
               routed_bytes,
               leg.lent_in ? leg.lent_in + flat : 0,
               0,
               leg.lent_seats,
               leg.near,
               leg.far};
    else
        leg = {ROUTED | routed, leg.out + flat, routed_bytes, flat_bytes, 0, 0,
               leg.lent_seats,  leg.near,       leg.far};
}

/* By the whole block. False if a count is negative, or the rows do not fit their buffers. */
DCP_OUTLINED bool read_routes(void) {
    const unsigned route = threadIdx.x;
    bool fits = true;
    if (route < route_count()) {
        uint64_t by_rank = routing.by_rank[route], by_expert = routing.by_expert[route];
        fits = by_rank <= routing.capacity[0] && by_expert <= routing.capacity[1];
        routes.by_rank[route + 1] = by_rank;
        routes.position[route + 1] = routes.by_expert[index_by_expert(route) + 1] = by_expert;
    }
    if (route == 0) {
        routes.by_rank[0] = routes.position[0] = routes.by_expert[0] = 0;
        routes.buffer = order.flags & DCC_DISPATCHES ? legs->out : legs->in;
    }
    if (!__syncthreads_and(fits))
        return false;
    sum_up_tables();
    if (threadIdx.x < order.legs)
        lay_out_leg(legs[threadIdx.x], threadIdx.x * (unsigned)routing.experts,
                    (threadIdx.x + 1) * (unsigned)routing.experts);
    __syncthreads();
    return routes.by_rank[route_count()] <= routing.capacity[0] &&
           routes.position[route_count()] <= routing.capacity[1];
}

DCP_INLINED uint64_t routed_rows(const route_table table, unsigned route) {
    return table[route + 1] - table[route];
}

/* Bytes that lie side by side. */
struct run {
    uint64_t address, bytes;
};

DCP_INLINED struct run follow_route(uint64_t position) {
    unsigned route = 0;
    for (unsigned count = route_count(); count > 1; count -= count / 2)
        if (routes.position[route + count / 2] * routing.row_bytes <= position)
            route += count / 2;
    uint64_t offset = position - routes.position[route] * routing.row_bytes;
    return {routes.buffer + routes.by_expert[index_by_expert(route)] * routing.row_bytes + offset,
            routed_rows(routes.position, route) * routing.row_bytes - offset};
}

#endif
