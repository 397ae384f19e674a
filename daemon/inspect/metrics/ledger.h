/* Totals that never fall: what the live groups have done, and what the ended ones did. */
#ifndef DCD_LEDGER_H
#define DCD_LEDGER_H

#include "daemon/group/group.h"

#define DCD_STATUSES 32

struct dcd_totals {
    struct dcp_totals ranks;
    uint64_t groups, staged_operations;
    uint64_t failed_groups[DCD_STATUSES];
};

struct dcd_ledger {
    struct dcd_totals node;
    struct dcp_list accounts; /* of tenants, the latest to be used first */
    size_t count;
};

void dcd_ledger_init(struct dcd_ledger *ledger);
void dcd_ledger_free(struct dcd_ledger *ledger);

/* Enters a group that is ending. */
void dcd_ledger_enter(struct dcd_ledger *ledger, const struct dcd_group *group);

/* Sums what the viewer may see. */
void dcd_ledger_sum(const struct dcd_ledger *ledger, const struct dcd_client *viewer,
                    struct dcd_totals *totals);

#endif
