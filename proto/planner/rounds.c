/* How many rounds suit a node. Small rounds stay in the cache, and let copies, reductions and the
 * network work at the same time. Large ones have large messages, and keep a long link full. */
#include "proto/planner/builder.h"

static bool is_all_on_devices(const struct dcp_record *record) {
    for (uint32_t i = 0; i < record->buffers[DCP_IN] + record->buffers[DCP_OUT]; i++) {
        const struct dcp_buffer *buffer = &dcp_record_buffers(record, DCP_IN)[i];
        if (buffer->count && buffer->space != DCP_ON_DEVICE)
            return false;
    }
    return true;
}

/* A device takes everything in one launch, unless the network or temporary memory forces more. */
static uint64_t rounds_for(const struct dcp_tuning *tuning, uint32_t nodes,
                           const struct dcp_record *record) {
    uint64_t bytes = dcp_record_bytes(record, DCP_IN) + dcp_record_bytes(record, DCP_OUT);
    if (!is_all_on_devices(record))
        return dcp_divide_up(bytes, tuning->round_bytes * dcp_min(nodes, tuning->round_nodes));
    return nodes > 1 ? dcp_divide_up(bytes, tuning->device_round_bytes) : 1;
}

/* About what the node sends or receives in a hop. Only in an all-to-all do its ranks add up. */
static uint64_t node_bytes(const struct dcp_operation *operation) {
    const struct dcp_kind *kind = dcp_kind(operation->records[0]->signature.kind);
    uint64_t sum = 0, most = 0;
    for (uint32_t i = 0; i < operation->placement->local_ranks; i++) {
        uint64_t bytes = dcp_max(dcp_record_bytes(operation->records[i], DCP_IN),
                                 dcp_record_bytes(operation->records[i], DCP_OUT));
        sum += bytes;
        most = dcp_max(most, bytes);
    }
    return kind->many[DCP_IN] && kind->many[DCP_OUT] ? sum : most;
}

/* The most rounds that leave messages their size, and each round enough to fill the link while its
 * messages are under way. With pools, each lane must get a stripe. */
static uint64_t most_for_network(const struct dcp_plan_order *order,
                                 const struct dcp_tuning *tuning) {
    const struct dcp_operation *operation = order->operation;
    struct dcp_travel travel = dcp_travel_of(operation, order->routing, tuning, 0);
    uint64_t bytes = node_bytes(operation), message = tuning->message_bytes;
    if (dcp_pool_count(&operation->topology) > 1)
        message = dcp_max(message, travel.stripes * order->routing->stripe_bytes);
    uint64_t peer_bytes =
        travel.peer_bytes ? travel.peer_bytes : bytes / operation->placement->nodes;
    return dcp_min(peer_bytes / message, bytes / dcp_max(order->routing->flight_bytes, 1));
}

uint64_t dcp_guess_rounds(const struct dcp_plan_order *order, const struct dcp_tuning *tuning) {
    const struct dcp_operation *operation = order->operation;
    uint64_t wanted = 1, least = 1;
    for (uint32_t local_rank = 0; local_rank < operation->placement->local_ranks; local_rank++) {
        const struct dcp_record *record = operation->records[local_rank];
        wanted = dcp_max(wanted, rounds_for(tuning, operation->placement->nodes, record));
        least = dcp_max(least, dcp_record_least_rounds(record));
    }
    if (wanted > 1 && operation->placement->nodes > 1 && !tuning->frozen)
        wanted = dcp_min(wanted, most_for_network(order, tuning));
    return dcp_min(dcp_max(wanted, least), DCP_MAX_ROUNDS);
}
