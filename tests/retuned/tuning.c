/* Takes the place of proto/planner/tuning.c. Every value is far from the real one. */
#include "proto/planner/planner.h"

const struct dcp_tuning dcp_tuning = {
    .round_bytes = 24 * DCP_KIB,
    .device_round_bytes = 96 * DCP_KIB,
    .round_nodes = 2,
    .message_bytes = 3 * DCP_KIB,
    .stripe_bytes = 100,
    .streaming_bytes = 64 * DCP_KIB,
    .distant_bytes = 1,
    .part_bytes = DCP_KIB,
    .device_part_bytes = 4 * DCP_KIB,
    .repeat_bytes = 64,
    .imbalance_percent = 200,
    .zero_copy_bytes = 0,
    .eager_bytes = 200,
    .grids = false,
    .link = {.hop_nanoseconds = 1,
             .message_nanoseconds = 1000,
             .bytes_per_second = 1000000000,
             .rails = 3},
};
