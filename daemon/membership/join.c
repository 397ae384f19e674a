#include "daemon/membership/join.h"

#include "daemon/base/ranges.h"
#include "daemon/cluster/cluster.h"
#include "daemon/membership/conflicts.h"
#include "daemon/membership/drain.h"
#include "daemon/membership/form.h"
#include "daemon/membership/newcomers.h"
#include "daemon/state/quota.h"
#include "proto/base/text.h"

#include <string.h>

/* ---- Asking */

static void on_arrival(struct dcd *dcd, struct dcd_join *join) {
    if (dcd_is_newcomer(join))
        dcd_newcomer_arrive(dcd, join);
    dcd_form_if_complete(dcd, join->waitlist);
}

/* `parent` is the group that grows, or NULL. */
static dc_status add_local_join(struct dcd_client *client, const struct dcp_join *request,
                                const struct dcd_group *parent, struct dcp_error *error) {
    struct dcd *dcd = client->dcd;
    DCP_TRY(dcd_quota_check(dcd, client->uid, DCD_BOARDS, 1, error));
    DCP_TRY(dcd_drain_admit(client, request->job, error));
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    struct dcd_announcement announcement = {
        ++dcd->last_id, (uint64_t)now.tv_sec * DCP_SECOND + (uint64_t)now.tv_nsec,
        client->uid,    client->pid,
        client->token,  *request};
    struct dcd_join *join = NULL;
    DCP_TRY(dcd_join_add(dcd, dcd_this_host(dcd), client, &announcement, &join, error));
    join->parent = parent ? parent->epoch : 0;
    join->parent_ranks = parent ? parent->join.ranks : 0;
    struct dcp_ticket ticket = {.ticket = announcement.ticket};
    dcd_client_reply(client, &ticket, sizeof ticket, -1);
    on_arrival(dcd, join);
    return DC_OK;
}

dc_status dcd_join_request(struct dcd_client *client, const struct dcp_join *request,
                           struct dcp_error *error) {
    if (!client->doorbell)
        return dcp_fail(error, DC_ERR_INVALID, "a context needs its first arena before it joins");
    uint32_t known = request->version ? DCP_JOIN_GROUP_FLAGS | DCP_JOIN_NEWCOMER
                                      : DCP_JOIN_EXACT | DCP_JOIN_THIS_NODE;
    if (request->flags & ~known ||
        (request->version ? request->version - 2U > DCP_VERSION_NEWEST - 2 : request->step_kinds))
        return dcp_fail(error, DC_ERR_VERSION,
                        "the join asks for something that dcd %s lacks; upgrade the daemon",
                        DC_VERSION);
    return add_local_join(client, request, NULL, error);
}

/* A group grows only with all its ranks. None can have left for the larger group while another
 * still waits, because that starts only once all its nodes hold it. */
static dc_status check_can_grow(const struct dcd_group *group, struct dcp_error *error) {
    if (!group)
        return dcp_fail(error, DC_ERR_ABORTED, "this rank has left the group that was to grow");
    if (dcd_group_has_failed(group)) {
        *error = group->failure;
        return (dc_status)error->status;
    }
    for (uint32_t rank = 0; group->departed && rank < group->join.ranks; rank++) {
        if (!group->ranks[rank].departure)
            continue;
        dcp_error_set(error, DC_ERR_PEER, "growing %s: %s", group->roster.title,
                      group->ranks[rank].departure->text);
        error->rank = (int32_t)rank;
        return DC_ERR_PEER;
    }
    return DC_OK;
}

dc_status dcd_join_grow(struct dcd_member *member, const struct dcp_grow *request,
                        struct dcp_error *error) {
    const struct dcd_group *parent = member->group;
    DCP_TRY(dcd_group_refuse_v1(parent, "growing", error));
    DCP_TRY(check_can_grow(parent, error));
    bool takes_all = request->count == DCP_ALL_NEWCOMERS;
    struct dcp_join join = parent->join;
    memcpy(join.name, request->name, sizeof join.name);
    join.lineage = dcd_growth_lineage(parent->epoch);
    join.rank = member->rank;
    join.ranks =
        (uint32_t)dcp_min((uint64_t)join.ranks + (takes_all ? 0 : request->count), UINT32_MAX);
    join.flags |= DCP_JOIN_GROWS | (takes_all ? DCP_JOIN_TAKES_ALL : 0);
    return add_local_join(member->client, &join, parent, error);
}

/* ---- Giving up */

static void describe_arrivals(const struct dcd *dcd, const struct dcd_join *join,
                              struct dcp_error *error) {
    uint8_t came[DCP_MAX_RANKS] = {0};
    uint32_t ranks = join->parent ? join->parent_ranks : dcd_request_of(join)->ranks;
    DCD_EACH_WAITING (other, join->waitlist)
        came[dcd_request_of(other)->rank] = 1;
    const uint8_t *missing = memchr(came, 0, ranks);
    error->rank = missing ? (int32_t)(missing - came) : -1;
    dcd_ranges_append(error->text, sizeof error->text, came, ranks, 1);
    dcp_text_append(error->text, sizeof error->text, " of %u joined", ranks);
    if (missing || !join->parent) {
        dcp_text_append(error->text, sizeof error->text, "; missing: ");
        dcd_ranges_append(error->text, sizeof error->text, came, ranks, 0);
    }
    const struct dcd_waitlist *newcomers = dcd_newcomers_for(dcd, join);
    uint32_t wanted = dcd_request_of(join)->ranks - ranks;
    if (wanted)
        dcp_text_append(error->text, sizeof error->text, "; %u of %u newcomers came",
                        newcomers ? newcomers->count : 0, wanted);
}

static void describe_absence(const struct dcd *dcd, const struct dcd_join *join,
                             struct dcp_error *error) {
    if (dcd_is_newcomer(join))
        dcp_text_append(error->text, sizeof error->text,
                        "no group of that name grew to take this newcomer in");
    else
        describe_arrivals(dcd, join, error);
    unsigned down = 0;
    for (uint32_t host = 0; host < dcd->config.cluster.node_count && down < 4; host++)
        if (host != dcd_this_host(dcd) && dcd_config_has_host(&dcd->config, host) &&
            !dcd_peer_is_up(dcd->cluster, host))
            dcp_text_append(error->text, sizeof error->text, "%s %s",
                            down++ ? "," : "; there is no link to node", dcd_host_name(dcd, host));
    if (dcd_request_of(join)->flags & DCP_JOIN_THIS_NODE && dcd->cluster)
        dcp_text_append(error->text, sizeof error->text,
                        "; a job at a loopback address stays on its node unless DC_JOB names it");
}

static void describe_stall(const struct dcd_group *group, struct dcp_error *error) {
    const struct dcd *dcd = group->dcd;
    uint32_t host = 0;
    dcp_text_append(error->text, sizeof error->text, "all ranks joined, but ");
    if (dcd_group_find_unreachable(group, &host))
        dcp_text_append(error->text, sizeof error->text, "node %s has no link to node %s",
                        dcd->config.cluster.node, dcd_host_name(dcd, host));
    else
        dcp_text_append(error->text, sizeof error->text,
                        "some of their nodes cannot reach each other");
}

static void describe_time_out(const struct dcd *dcd, const struct dcd_join *join, uint64_t waited,
                              struct dcp_error *error) {
    dcd_join_begin_error(join, DC_ERR_TIMEOUT, UINT32_MAX, error);
    dcp_text_append(error->text, sizeof error->text,
                    "timed out after %.1f s: ", (double)waited / 1e9);
    if (join->member)
        describe_stall(join->member->group, error);
    else
        describe_absence(dcd, join, error);
}

/* After a time-out or an abort, the other ranks' joins fail too. They would otherwise time out
 * later, and report this rank as missing. But another newcomer can take a newcomer's place. */
static void give_up(struct dcd *dcd, struct dcd_join *join, uint64_t waited,
                    const struct dcp_error *reason) {
    struct dcp_error error;
    bool alone = dcd_is_newcomer(join) || (reason && reason->status == DC_OK);
    if (!reason)
        describe_time_out(dcd, join, waited, &error);
    else if (reason->status == DC_OK)
        dcp_error_set(&error, DC_ERR_ABORTED, "the join was withdrawn");
    else
        error = *reason;
    if (join->member && alone)
        dcd_group_fail_absent(join->member->group, join->member->rank, "gave up");
    else if (join->member)
        dcd_group_fail(join->member->group, &error);
    else if (alone)
        dcd_join_reject(dcd, join, &error);
    else
        dcd_waitlist_reject(dcd, join->waitlist, &error);
}

/* ---- Polling */

void dcd_join_admit(struct dcd_member *member) {
    const struct dcd_group *group = member->group;
    dcd_member_admit(member);
    struct dcp_grown reply = {
        {member->handle, group->epoch}, member->rank, group->join.ranks, group->join.rank, 0};
    dcd_client_reply(member->client, &reply, group->join.rank ? sizeof reply : sizeof reply.joined,
                     group->collectives->fd);
}

/* A rank whose growth times out still hears what rank 0's node decides. Otherwise it could stay in
 * the old group while the others go on in the new one. */
static bool is_undecided(const struct dcd_join *join, bool timed_out) {
    return join->waiting || (join->member && dcd_group_may_start(join->member->group) &&
                             (!timed_out || join->parent));
}

/* What only time or another group can have changed. */
static void review(struct dcd *dcd, struct dcd_join *join, bool last_chance) {
    struct dcp_error error;
    if (join->parent && check_can_grow(dcd_group_find(dcd, join->parent), &error) != DC_OK) {
        dcd_join_reject(dcd, join, &error);
        return;
    }
    dcd_conflicts_resolve(dcd, join, last_chance);
    if (last_chance || join == join->waitlist->leader)
        dcd_form_if_complete(dcd, join->waitlist);
}

dc_status dcd_join_poll(struct dcd_client *client, const struct dcp_ticket *ticket,
                        const struct dcp_error *reason, struct dcp_error *error) {
    struct dcd *dcd = client->dcd;
    struct dcd_join *join = dcd_join_find(dcd, dcd_this_host(dcd), ticket->ticket);
    if (!join || join->client != client)
        return dcp_fail(error, DC_ERR_INVALID, "this context has no such join");
    if (join->waiting && !reason && !dcd_is_newcomer(join))
        review(dcd, join, ticket->waited);
    struct dcd_member *member = join->member;
    if (member && !reason && dcd_group_has_started(member->group)) {
        dcd_join_admit(member);
        dcd_join_free(dcd, join);
        return DC_OK;
    }
    if ((join->waiting || member) && (ticket->waited || reason))
        give_up(dcd, join, ticket->waited, reason);
    if (!reason && is_undecided(join, ticket->waited)) {
        dcd_client_reply_pending(client);
        return DC_OK;
    }
    *error = member ? member->group->failure : join->error;
    dcd_join_free(dcd, join);
    if (member)
        dcd_member_leave(member, DCD_LEFT);
    return (dc_status)error->status;
}

bool dcd_joins_cancel_one(struct dcd_client *client) {
    if (dcp_list_empty(&client->joins))
        return false;
    dcd_join_free(client->dcd, DCP_CONTAINER(client->joins.next, struct dcd_join, in_client));
    return true;
}

/* ---- Other nodes */

void dcd_joins_on_link_up(struct dcd *dcd, uint32_t host) {
    DCP_EACH (struct dcd_join, join, dcd_join_list(dcd))
        dcd_join_announce(dcd, join, host);
}

void dcd_joins_on_link_down(struct dcd *dcd, uint32_t host) {
    DCP_EACH (struct dcd_join, join, dcd_join_list(dcd))
        if (join->host == host)
            dcd_join_free(dcd, join);
}

bool dcd_join_on_announce(struct dcd *dcd, uint32_t host,
                          const struct dcd_announcement *announcement) {
    struct dcd_join *join = NULL;
    struct dcp_error error;
    if (dcd_join_add(dcd, host, NULL, announcement, &join, &error) != DC_OK)
        return false;
    on_arrival(dcd, join);
    return true;
}

void dcd_join_on_withdraw(struct dcd *dcd, uint32_t host, uint64_t ticket) {
    struct dcd_join *join = dcd_join_find(dcd, host, ticket);
    if (join)
        dcd_join_free(dcd, join);
}

void dcd_join_on_reject(struct dcd *dcd, const struct dcd_outcome *outcome) {
    struct dcd_join *join = dcd_join_find(dcd, dcd_this_host(dcd), outcome->subject);
    if (join && join->waiting)
        dcd_join_reject(dcd, join, &outcome->error);
}
