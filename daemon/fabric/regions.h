/* The registrations that the rails keep from one message to the next. UCX's own cache cannot serve,
 * since it does not see pages being replaced: see library.c. This one is told, by dcd_memory. */
#ifndef DCD_FABRIC_REGIONS_H
#define DCD_FABRIC_REGIONS_H

#include "daemon/fabric/rail.h"

struct dcd_regions {
    struct dcd_rail *const *rails;
    struct dcd_index by_owner;
    struct dcp_list idle; /* the longest idle first */
};

void dcd_regions_init(struct dcd_regions *regions, struct dcd_rail *const *rails);

/* A region of that memory that holds the payload, or NULL if there is no memory. It may be given to
 * the rails that dcd_region_lend is told of. */
struct dcd_region *dcd_region_take(struct dcd_regions *regions, const struct dcd_memory *memory,
                                   const char *payload, size_t size);
void dcd_region_lend(struct dcd_region *region, unsigned rail);
void dcd_region_give(struct dcd_regions *regions, struct dcd_region *region, uint64_t now_ms);

void dcd_regions_drop_owner(struct dcd_regions *regions, uint64_t owner);

/* Drops those that have not been used since then. */
void dcd_regions_drop_idle(struct dcd_regions *regions, uint64_t since_ms);

#endif
