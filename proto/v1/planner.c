/* Nothing in this file may change, since it must agree with code that has been released. */
#include "proto/v1/planner.h"

static const struct dcp_tuning frozen = {
    .round_bytes = 512 * DCP_KIB,
    .device_round_bytes = 2 * DCP_MIB,
    .round_nodes = 8,
    .streaming_bytes = 32 * DCP_MIB,
    .part_bytes = 16 * DCP_KIB,
    .device_part_bytes = 256 * DCP_KIB,
    .repeat_bytes = 4 * DCP_KIB,
    .zero_copy_bytes = 128 * DCP_KIB,
    .eager_bytes = 64 * DCP_KIB,
    .frozen = true,
};

static uint64_t nanoseconds(uint64_t hops, uint64_t messages, uint64_t bytes) {
    return hops * DCP_V1_HOP_NANOSECONDS + messages * DCP_V1_MESSAGE_NANOSECONDS +
           messages * bytes / DCP_V1_BYTES_PER_NANOSECOND;
}

/* Version 1 has no table of rules. Each node works out this cost model for each flow. */
static enum dcp_algorithm choose_cheaper(const struct dcp_routing *routing, uint32_t sources,
                                         uint32_t targets, uint64_t bytes) {
    (void)routing;
    uint64_t messages = dcp_max(sources, targets) - 1;
    return targets > 2 && nanoseconds(2, messages + targets - 1, dcp_divide_up(bytes, targets)) <
                              nanoseconds(1, messages, bytes)
               ? DCP_SLICED
               : DCP_GATHERED;
}

static dc_status make_plan(const struct dcp_plan_order *order, struct dcp_plan **plan,
                           struct dcp_error *error) {
    return dcp_plan_build(order, &frozen, choose_cheaper, plan, error);
}

static void choose_routing(struct dcp_routing *routing, uint32_t nodes, struct dcp_link link) {
    (void)nodes;
    (void)link;
    *routing = (struct dcp_routing){.eager_bytes = frozen.eager_bytes};
}

const struct dcp_planner dcp_v1_planner = {make_plan, choose_routing};
