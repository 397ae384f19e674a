/* Turns this node's live state into facts. */
#ifndef DCD_MONITOR_FACTS_COLLECT_H
#define DCD_MONITOR_FACTS_COLLECT_H

#include "daemon/monitor/facts/facts.h"
#include "daemon/monitor/facts/scope.h"
#include "daemon/state/walk.h"
#include "proto/shm/wait_table.h"

struct dcd_queue_head {
    uint32_t role, stream;
    struct dcp_wait_state wait_state;
};

/* A walk that collects facts. Its owner sets what the stages below need, and starts it with them.
 */
struct dcd_collector {
    struct dcd_walk walk;
    const struct dcd_scope *scope;
    struct dcd_facts *facts;
    /* At most `depth` entries of each flight recorder, and fewer if they would come to more than
     * `entries`. */
    uint32_t depth, entries;
    size_t recorders; /* that share those entries */
    struct dcd_hosts hosts;
    /* Of the wait table that is being read. */
    uint32_t queues;
    bool listed;
    struct dcd_queue_head *queue_heads; /* the owner's room for DCP_WAIT_TABLE_QUEUES */
};

static inline struct dcd_collector *dcd_collector_of(struct dcd_walk *walk) {
    return DCP_CONTAINER(walk, struct dcd_collector, walk);
}

/* Adds the nodes of the scope's groups to `hosts`, and their flight recorders to `recorders`. */
dcd_stage dcd_survey_groups;

/* Who waits for what, in the scope's jobs and in the other jobs of their tenants. An operation
 * moves from its rank's wait table to a board, so reading them in this order sees it in at least
 * one. */
dcd_stage dcd_collect_wait_tables, dcd_collect_positions;

/* The joins that wait. Every node hears of all of them, so no other node need be asked. */
dcd_stage dcd_collect_joins;

/* What this node knows about the ranks on `hosts`, which did not reply. */
dcd_stage dcd_collect_absent;

/* The scope's groups that are not retired, with their flight recorders. */
dcd_stage dcd_collect_history;

/* A step of the same for one group. It needs no scope. */
bool dcd_collect_group_history(struct dcd_walk *walk, struct dcd_group *group);

/* NULL unless the client is a live context. */
struct dcp_wait_table *dcd_client_wait_table(const struct dcd_client *client);

/* What facts call the client's context. */
uint64_t dcd_context_key(const struct dcd_client *client);

/* For a client that has a wait table. */
void dcd_client_read_queue(const struct dcd_client *client, uint32_t index,
                           struct dcp_queue_copy *copy);

/* NULL unless the item names an end of a channel that is this client's. A message of protocol 2
 * leaves *channel NULL. */
const struct dcd_member *dcd_item_member(const struct dcd_client *client,
                                         const struct dcp_item *item,
                                         const struct dcd_channel **channel);

#endif
