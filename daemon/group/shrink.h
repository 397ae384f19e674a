/* Giving the ranks that survive a group a successor. Each node tells the others the fate of its own
 * ranks. Once no rank within reach is undecided, the node of the lowest one that stays puts the
 * membership to a ballot. That takes a majority of the group, unless all the rest are known to be
 * out, so that the two sides of a partition never both go on. */
#ifndef DCD_SHRINK_H
#define DCD_SHRINK_H

#include "daemon/group/group.h"

/* Both reply to the client, unless they return an error for it. */
dc_status dcd_shrink_request(struct dcd_member *member, struct dcp_shrink *request,
                             struct dcp_error *error);
dc_status dcd_shrink_list_survivors(const struct dcd_member *member, struct dcp_error *error);

void dcd_shrink_leaving(struct dcd_member *member, enum dcd_leaving how);
void dcd_shrink_free(struct dcd_shrink *shrink);

/* What other nodes say. False if it is malformed. `group` is NULL if it has ended here. */
bool dcd_shrink_hear(struct dcd *dcd, struct dcd_group *group, uint32_t host, uint32_t type,
                     const void *body, size_t size);

/* The link to `host` came up or went down; or its daemon is known to have ended. */
void dcd_shrinks_relink(struct dcd *dcd, uint32_t host);
void dcd_shrinks_bury_host(struct dcd *dcd, uint32_t host);

#endif
