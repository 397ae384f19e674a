/* How much temporary memory a collective of protocol 2 may use. A round has a message for every
 * other node, so on many nodes it needs more room, or its messages would be tiny. */
#ifndef DCP_ROOM_H
#define DCP_ROOM_H

#include "proto/op/routing.h"
#include "proto/schedule/plan.h"

#define DCP_ROOM_PER_NODE (512 * DCP_KIB) /* in a round: for a message to it, and one from it */
#define DCP_MOST_SCRATCH_ROUND (256 * DCP_MIB)
#define DCP_MOST_POOL_ROUND (64 * DCP_MIB) /* on each device */
#define DCP_MOST_WORKSPACE_SIZE (DCP_PIPELINE * DCP_MOST_SCRATCH_ROUND / 2)

/* A power of 2, so that a board can halve it. */
static inline uint64_t dcp_scratch_round(uint32_t nodes) {
    uint64_t bytes = DCP_SCRATCH_ROUND;
    while (bytes < nodes * DCP_ROOM_PER_NODE && bytes < DCP_MOST_SCRATCH_ROUND)
        bytes *= 2;
    return bytes;
}

/* Of the rank with this record, for all rounds in flight. Ranks that reduce private inputs pass
 * them to each other through their workspaces, which so must hold what the node sends in a round.
 */
static inline uint64_t dcp_workspace_room(const struct dcp_placement *placement,
                                          const struct dcp_record *record) {
    if (placement->nodes <= DCP_RADIX || placement->local_ranks == 1 ||
        !record->signature.reduction || !record->buffers[DCP_IN] ||
        dcp_record_buffers(record, DCP_IN)->space != DCP_PRIVATE)
        return DCP_WORKSPACE_SIZE;
    uint64_t bytes = dcp_record_bytes(record, DCP_IN);
    return dcp_min(dcp_round_up(bytes + bytes / 4 + 1, DCP_WORKSPACE_SIZE),
                   DCP_PIPELINE * dcp_scratch_round(placement->nodes) / 2);
}

#endif
