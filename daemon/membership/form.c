#include "daemon/membership/form.h"

#include "daemon/cluster/cluster.h"
#include "daemon/membership/conflicts.h"
#include "daemon/membership/growth.h"
#include "daemon/membership/newcomers.h"
#include "daemon/membership/shrink.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>

/* ---- On every node of the group */

static void place_members(struct dcd_group *group, const struct dcd_rank_info *infos) {
    struct dcd *dcd = group->dcd;
    for (uint32_t rank = 0; rank < group->join.ranks; rank++) {
        struct dcd_join *join = dcd_join_find(dcd, infos[rank].host, infos[rank].ticket);
        bool came = join && join->waiting && dcd_waitlist_names(join->waitlist, group) &&
                    (dcd_is_newcomer(join) || dcd_request_of(join)->rank == rank);
        /* Rank 0's node must not choose a join again before the withdrawal arrives. */
        if (came && (join->client || group->roster.placement.node == 0))
            dcd_join_stop_waiting(dcd, join);
        if (infos[rank].host != dcd_this_host(dcd))
            continue;
        uint32_t local_rank = group->roster.placement.local_rank_of[rank];
        if (came) {
            dcd_group_add_member(group, local_rank, join->client);
            join->member = &group->members[local_rank];
            /* The old group may have gone on without a majority, since this rank was out. */
            const struct dcd_member *before = dcd_growth_link(join->member, join->parent);
            if (join->parent && (!before || dcd_shrink_has_dropped(before)))
                dcd_group_fail_absent(group, rank, "left the old group");
        } else {
            dcd_group_fail_absent(group, rank, "died or gave up");
        }
    }
    dcd_newcomers_meet(group);
    dcd_group_try_ready(group);
}

/* Its boards must suit the local rank that has the least room for them. */
static dc_status create_group(struct dcd *dcd, const struct dcd_formation *formation,
                              const struct dcd_rank_info *infos, const struct dcp_routing *routing,
                              struct dcd_group **group, struct dcp_error *error) {
    uint64_t address_space = DCP_UNLIMITED;
    for (const struct dcd_rank_info *info = infos; info < infos + formation->join.ranks; info++) {
        const struct dcd_join *join =
            info->host == dcd_this_host(dcd) ? dcd_join_find(dcd, info->host, info->ticket) : NULL;
        if (join && join->client)
            address_space = dcp_min(address_space, join->client->address_space);
    }
    return dcd_group_create(dcd, formation, infos, routing, address_space, group, error);
}

/* Rank 0's node may have reloaded a longer cluster.nodes than this one has. */
static dc_status check_listed(const struct dcd *dcd, const struct dcd_formation *formation,
                              const struct dcd_rank_info *infos, struct dcp_error *error) {
    for (uint32_t rank = 0; rank < formation->join.ranks; rank++)
        if (!dcd_config_has_host(&dcd->config, infos[rank].host))
            return dcp_fail(error, DC_ERR_DAEMON,
                            "rank %u is on a node that cluster.nodes of %s lacks, or has retired; "
                            "reload the same list everywhere",
                            rank, dcd->config.cluster.node);
    return DC_OK;
}

void dcd_form_on_message(struct dcd *dcd, uint32_t host, const struct dcd_formation *formation,
                         const struct dcp_routing *routing) {
    const struct dcd_rank_info *infos = (const struct dcd_rank_info *)(formation + 1);
    struct dcd_outcome outcome = {.subject = formation->epoch};
    struct dcd_group *group = NULL;
    if (check_listed(dcd, formation, infos, &outcome.error) == DC_OK &&
        create_group(dcd, formation, infos, routing, &group, &outcome.error) == DC_OK) {
        place_members(group, infos);
        return;
    }
    dcd_peer_send(dcd->cluster, host, DCD_FORMED, &outcome, sizeof outcome);
    for (uint32_t rank = 0; rank < formation->join.ranks; rank++) {
        struct dcd_join *join = dcd_join_find(dcd, infos[rank].host, infos[rank].ticket);
        if (join && join->client && join->waiting)
            dcd_join_reject(dcd, join, &outcome.error);
    }
}

/* ---- On rank 0's node */

/* The ranks that join under numbers of their own. Any further ones are newcomers. */
static uint32_t numbered_ranks(const struct dcd_join *leader) {
    return leader->parent_ranks ? leader->parent_ranks : dcd_request_of(leader)->ranks;
}

/* Fills in each rank's first claim. False if one is missing, or two conflict. */
static bool choose_numbered(const struct dcd *dcd, const struct dcd_join *leader,
                            struct dcd_join **by_rank) {
    uint32_t found = 0;
    DCD_EACH_WAITING (join, leader->waitlist) {
        uint32_t rank = dcd_request_of(join)->rank;
        const struct dcd_join *first = rank < numbered_ranks(leader) ? by_rank[rank] : NULL;
        if (first && dcd_same_process(join, first->host, first->announcement.pid))
            continue;
        if (first || rank >= numbered_ranks(leader) || !dcd_same_size_and_flags(leader, join))
            return false;
        by_rank[rank] = join;
        found++;
    }
    return found == numbered_ranks(leader) && !dcd_conflicts_with_a_group(dcd, leader->waitlist);
}

/* NULL without memory. */
static struct dcd_formation *draft_formation(struct dcd_join *const *by_rank, uint32_t ranks) {
    const struct dcd_announcement *first = &by_rank[0]->announcement;
    struct dcp_join terms = first->join;
    terms.rank = by_rank[0]->parent_ranks;
    terms.ranks = ranks;
    terms.flags &= DCP_JOIN_GROUP_FLAGS;
    struct dcd_formation *formation = calloc(1, dcd_formation_size(&terms));
    if (!formation)
        return NULL;
    *formation = (struct dcd_formation){.uid = first->uid, .token = first->token, .join = terms};
    randombytes_buf(&formation->epoch, sizeof formation->epoch);
    struct dcd_rank_info *infos = (struct dcd_rank_info *)(formation + 1);
    for (uint32_t rank = 0; rank < ranks; rank++) {
        const struct dcd_announcement *own = &by_rank[rank]->announcement;
        infos[rank] = (struct dcd_rank_info){own->ticket, by_rank[rank]->host, own->pid};
        if (!own->join.version)
            formation->old_rank = rank + 1;
        formation->join.version = (uint16_t)dcp_min(formation->join.version, own->join.version);
        formation->join.step_kinds &= own->join.step_kinds;
    }
    return formation;
}

static void form_group(struct dcd *dcd, struct dcd_join *const *by_rank, uint32_t ranks) {
    struct dcd_formation *formation = draft_formation(by_rank, ranks);
    struct dcd_rank_info *infos = formation ? (struct dcd_rank_info *)(formation + 1) : NULL;
    struct dcd_group *group = NULL;
    struct dcp_error error;
    if ((formation ? create_group(dcd, formation, infos, NULL, &group, &error)
                   : dcp_fail_memory(&error)) == DC_OK) {
        if (formation->join.version)
            memcpy(infos + ranks, &group->roster.routing, sizeof group->roster.routing);
        dcd_group_send(group, DCD_FORM, formation, dcd_formation_size(&formation->join));
        place_members(group, infos);
    } else {
        dcd_waitlist_reject(dcd, by_rank[0]->waitlist, &error);
    }
    free(formation);
}

/* True if joins have stopped waiting, so that others may have their turn. */
static bool try_to_form(struct dcd *dcd, struct dcd_waitlist *waitlist) {
    const struct dcd_join *leader = waitlist->leader;
    /* A group keeps its routing for good, so it waits a moment for the link's figures. */
    if (!leader || waitlist->count < numbered_ranks(leader) ||
        dcd_fabric_is_worth_waiting(dcd->fabric))
        return false;
    uint32_t ranks = leader->parent ? dcd_newcomers_screen(dcd, leader) : numbered_ranks(leader);
    struct dcd_join **by_rank = ranks ? calloc(ranks, sizeof(void *)) : NULL;
    bool complete = by_rank && choose_numbered(dcd, leader, by_rank) &&
                    (!leader->parent || dcd_newcomers_choose(dcd, leader, ranks, by_rank));
    if (complete)
        form_group(dcd, by_rank, ranks);
    free(by_rank);
    return complete;
}

static bool form_another(struct dcd_task *task) {
    struct dcd_waitlist *waitlist = DCP_CONTAINER(task, struct dcd_waitlist, task);
    return try_to_form(waitlist->dcd, waitlist);
}

/* One join may complete thousands of groups. */
static const struct dcd_task_kind forming = {"forming a group", form_another, dcd_waitlist_release};

void dcd_form_if_complete(struct dcd *dcd, struct dcd_waitlist *waitlist) {
    if (!(waitlist->name.join.flags & DCP_JOIN_NEWCOMER)) {
        if (try_to_form(dcd, waitlist) && waitlist->leader)
            dcd_waitlist_defer(waitlist, &forming);
        return;
    }
    /* An attempt looks at every newcomer. While there are too few, that is left to rank 0's polls.
     */
    DCP_EACH (struct dcd_waitlist, other, dcd_waitlists(dcd))
        if (other->name_key == waitlist->name_key && other->leader && other->leader->parent &&
            dcd_newcomers_suffice(waitlist, other->leader))
            dcd_waitlist_defer(other, &forming);
}

void dcd_form_all_complete(struct dcd *dcd) {
    DCP_EACH (struct dcd_waitlist, waitlist, dcd_waitlists(dcd))
        if (waitlist->leader)
            dcd_waitlist_defer(waitlist, &forming);
}
