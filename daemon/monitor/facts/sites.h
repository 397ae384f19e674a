/* The sites at which the ranks called one operation, with the ranks that share each. */
#ifndef DCD_MONITOR_FACTS_SITES_H
#define DCD_MONITOR_FACTS_SITES_H

#include "daemon/monitor/facts/lookup.h"

struct dcd_rank_site {
    const struct dcp_site *site;
    uint32_t rank;
};

/* Ordered by site, and then by rank. Ranks whose site is not known are left out, and so are all if
 * there is no memory. */
struct dcd_sites {
    struct dcd_rank_site *begin, *end; /* free `begin` */
};

struct dcd_sites dcd_sites_of_span(const struct dcd_facts *facts, const struct dcd_span *span);

/* Of the ranks that wait in the operation. */
struct dcd_sites dcd_sites_of_wait(const struct dcd_facts *facts,
                                   const struct dcd_operation_key *key);

/* Where the next site starts after that of `first`. */
const struct dcd_rank_site *dcd_sites_next(const struct dcd_sites *sites,
                                           const struct dcd_rank_site *first);

/* Appends such as `ranks 0-2 at train.py:17 with [4], rank 3 at train.py:21 with [4]`, for the
 * first few sites. */
void dcd_sites_describe(const struct dcd_sites *sites, char *text, size_t size);

#endif
