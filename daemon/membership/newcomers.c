#include "daemon/membership/newcomers.h"

#include "daemon/membership/conflicts.h"
#include "proto/base/text.h"

#include <stdlib.h>

static dc_status fail_mismatch(const struct dcd_join *newcomer, struct dcp_error *error) {
    struct dcp_error cause = *error;
    dcd_join_begin_error(newcomer, DC_ERR_MISMATCH, UINT32_MAX, error);
    dcp_text_append(error->text, sizeof error->text, "%s", cause.text);
    return DC_ERR_MISMATCH;
}

static dc_status check_flags(const struct dcd_join *newcomer, uint32_t flags,
                             struct dcp_error *error) {
    uint32_t own = dcd_request_of(newcomer)->flags;
    if (!((own ^ flags) & DCP_JOIN_ORDER))
        return DC_OK;
    uint32_t differing = (own ^ flags) & DCP_JOIN_EXACT ? DCP_JOIN_EXACT : DCP_JOIN_TREE;
    const char *what = differing == DCP_JOIN_EXACT ? "exact" : "a tree";
    dcp_error_set(error, DC_ERR_MISMATCH, "the group is %s%s, and this newcomer is %s%s",
                  flags & differing ? "" : "not ", what, own & differing ? "" : "not ", what);
    return fail_mismatch(newcomer, error);
}

/* ---- While they wait */

/* What this node's groups of one name could take. A name may stand for several groups at once, and
 * one that fits is enough. */
struct prospects {
    const struct dcd_group *latest;    /* NULL if there is none */
    bool can_take[DCP_JOIN_ORDER + 1]; /* by those flags of the newcomer */
};

static struct prospects find_prospects(const struct dcd *dcd,
                                       const struct dcd_waitlist *newcomers) {
    struct prospects prospects = {0};
    DCD_EACH_WITH_KEY (struct dcd_group, group, by_name, &dcd->groups_by_name,
                       newcomers->name_key) {
        bool *can_take = &prospects.can_take[group->join.flags & DCP_JOIN_ORDER];
        if (*can_take || !group->present || dcd_group_has_failed(group) ||
            !dcd_waitlist_names(newcomers, group))
            continue;
        prospects.latest = prospects.latest ? prospects.latest : group;
        *can_take = group->roster.version > 1;
    }
    return prospects;
}

static void reject_if_hopeless(struct dcd *dcd, struct dcd_join *newcomer,
                               const struct prospects *prospects) {
    const struct dcd_group *group = prospects->latest;
    struct dcp_error error;
    if (!group || prospects->can_take[dcd_request_of(newcomer)->flags & DCP_JOIN_ORDER])
        return;
    if (dcd_group_refuse_v1(group, "taking in newcomers", &error) != DC_OK ||
        check_flags(newcomer, group->join.flags, &error) != DC_OK)
        dcd_join_reject(dcd, newcomer, &error);
}

void dcd_newcomer_arrive(struct dcd *dcd, struct dcd_join *newcomer) {
    struct prospects prospects = find_prospects(dcd, newcomer->waitlist);
    reject_if_hopeless(dcd, newcomer, &prospects);
    dcd_newcomers_publish(dcd, newcomer->waitlist);
}

void dcd_newcomers_meet(struct dcd_group *group) {
    struct dcd_waitlist *newcomers =
        dcd_newcomers_find(group->dcd, group->uid, &group->token, &group->join);
    if (!newcomers)
        return;
    struct prospects prospects = find_prospects(group->dcd, newcomers);
    DCD_EACH_WAITING (newcomer, newcomers)
        reject_if_hopeless(group->dcd, newcomer, &prospects);
    dcd_newcomers_publish(group->dcd, newcomers);
}

/* ---- When the group grows */

struct dcd_waitlist *dcd_newcomers_for(const struct dcd *dcd, const struct dcd_join *grower) {
    const struct dcd_announcement *announced = &grower->announcement;
    return dcd_newcomers_find(dcd, announced->uid, &announced->token, &announced->join);
}

static bool takes_all(const struct dcd_join *leader) {
    return dcd_request_of(leader)->flags & DCP_JOIN_TAKES_ALL;
}

bool dcd_newcomers_suffice(const struct dcd_waitlist *newcomers, const struct dcd_join *leader) {
    uint32_t waiting = newcomers ? newcomers->count : 0;
    return leader->parent_ranks + waiting >= dcd_request_of(leader)->ranks;
}

/* For a group that takes all who wait: the largest size that enough of them agree with, or 0 if
 * memory is short. Counting the others too would turn away newcomers that are right. */
static uint32_t largest_size(const struct dcd_join *leader, struct dcd_waitlist *newcomers) {
    uint32_t old = leader->parent_ranks, flags = dcd_request_of(leader)->flags;
    uint32_t most = (uint32_t)dcp_min(old + (uint64_t)newcomers->count, DCP_MAX_RANKS);
    /* How many fit just this size, and how many fit it and every larger one, but no smaller. */
    struct {
        uint32_t only, from;
    } *fit = calloc(most + 1, sizeof *fit);
    if (!fit)
        return 0;
    DCD_EACH_WAITING (newcomer, newcomers) {
        const struct dcp_join *own = dcd_request_of(newcomer);
        if ((own->flags ^ flags) & DCP_JOIN_ORDER || (own->rank && own->rank < old) ||
            own->rank >= most || own->ranks > most)
            continue;
        if (!own->ranks)
            fit[dcp_max(own->rank, old - 1) + 1].from++;
        else if (own->rank < own->ranks)
            fit[own->ranks].only++;
    }
    uint32_t largest = old;
    for (uint32_t size = old, flexible = 0; size <= most; size++) {
        flexible += fit[size].from;
        if (flexible + fit[size].only >= size - old)
            largest = size;
    }
    free(fit);
    return largest;
}

static dc_status check_place(const struct dcd_join *newcomer, uint32_t old_ranks, uint32_t ranks,
                             struct dcp_error *error) {
    const struct dcp_join *own = dcd_request_of(newcomer);
    bool size_fits = !own->ranks || own->ranks == ranks;
    if (size_fits && (!own->rank || (own->rank >= old_ranks && own->rank < ranks)))
        return DC_OK;
    dcp_error_set(error, DC_ERR_MISMATCH,
                  "the group grows from %u ranks to %u, and this newcomer %s %u", old_ranks, ranks,
                  size_fits ? "claims rank" : "expects", size_fits ? own->rank : own->ranks);
    return fail_mismatch(newcomer, error);
}

uint32_t dcd_newcomers_screen(struct dcd *dcd, const struct dcd_join *leader) {
    struct dcd_waitlist *newcomers = dcd_newcomers_for(dcd, leader);
    uint32_t ranks = dcd_request_of(leader)->ranks;
    if (newcomers && takes_all(leader))
        ranks = largest_size(leader, newcomers);
    struct dcp_error error;
    if (newcomers && ranks)
        DCD_EACH_WAITING (newcomer, newcomers)
            if (check_flags(newcomer, dcd_request_of(leader)->flags, &error) != DC_OK ||
                check_place(newcomer, leader->parent_ranks, ranks, &error) != DC_OK)
                dcd_join_reject(dcd, newcomer, &error);
    return dcd_newcomers_suffice(newcomers, leader) ? ranks : 0;
}

bool dcd_newcomers_choose(struct dcd *dcd, const struct dcd_join *leader, uint32_t ranks,
                          struct dcd_join **by_rank) {
    struct dcd_waitlist *newcomers = dcd_newcomers_for(dcd, leader);
    if (!newcomers)
        return ranks == leader->parent_ranks;
    DCD_EACH_WAITING (newcomer, newcomers) {
        uint32_t rank = dcd_request_of(newcomer)->rank;
        if (rank && by_rank[rank])
            dcd_join_reject_duplicate(dcd, newcomer, by_rank[rank]->host,
                                      by_rank[rank]->announcement.pid);
        else if (rank)
            by_rank[rank] = newcomer;
    }
    uint32_t next = leader->parent_ranks;
    DCD_EACH_WAITING (newcomer, newcomers) {
        while (next < ranks && by_rank[next])
            next++;
        if (next < ranks && !dcd_request_of(newcomer)->rank)
            by_rank[next++] = newcomer;
    }
    while (next < ranks && by_rank[next])
        next++;
    return next == ranks;
}
