/* Saying where two ranks that disagree made their calls. Whoever finds a mismatch has only the
 * other's signature, so that sites cost a sound operation no traffic. They are fetched afterwards,
 * from the flight recorders on those two ranks' nodes. */
#ifndef DCD_MONITOR_MISMATCH_H
#define DCD_MONITOR_MISMATCH_H

#include "daemon/state/group.h"

/* Halts the group on this node, and fails it once the sites are known or cannot be had. The error
 * blames one rank, and `witness` is the other. */
void dcd_mismatch_explain(struct dcd_group *group, struct dcp_key key, uint32_t witness,
                          const struct dcp_error *error);

#endif
