/* The planner's constants. They have a file of their own so that a test can link other values. */
#include "proto/planner/planner.h"

const struct dcp_tuning dcp_tuning = {
    .round_bytes = 512 * DCP_KIB, /* with its temporary copies, a round stays in a core's cache */
    .device_round_bytes =
        2 * DCP_MIB, /* a step costs calls to the driver, and two thread switches */
    .round_nodes = 8,
    .message_bytes = 256 * DCP_KIB,
    .stripe_bytes = 128 * DCP_KIB,
    .streaming_bytes = 32 * DCP_MIB, /* the outputs would only push the inputs out of the cache */
    .distant_bytes = 16 * DCP_MIB,
    .part_bytes = 16 * DCP_KIB,
    .device_part_bytes = 256 * DCP_KIB,
    .repeat_bytes = 4 * DCP_KIB,
    .imbalance_percent = 3,
    .zero_copy_bytes = 128 * DCP_KIB, /* below it, the commit message costs more than a copy */
    .eager_bytes = 64 * DCP_KIB,
    .grids = true,
    .link = {.hop_nanoseconds = 10000,
             .message_nanoseconds = 2000,
             .bytes_per_second = 3000000000,
             .rails = 1},
};
