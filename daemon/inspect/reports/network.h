/* What the status and the metrics say about the rails. */
#ifndef DCD_INSPECT_REPORTS_NETWORK_H
#define DCD_INSPECT_REPORTS_NETWORK_H

#include "daemon/state/daemon.h"

#include <cJSON.h>

/* Of one rail, over all peers. */
struct dcd_rail_totals {
    uint64_t sent, received;
    uint64_t troubled_peers; /* to which it is avoided */
    uint32_t first_troubled;
};

struct dcd_rail_totals dcd_rail_totals(const struct dcd *dcd, unsigned rail);

/* Adds `ucx_version`, `transports`, `rails`, `link` and `nearest_rails`. */
void dcd_json_network(cJSON *status, const struct dcd *dcd);

#endif
