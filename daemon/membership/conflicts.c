#include "daemon/membership/conflicts.h"

#include "daemon/cluster/cluster.h"
#include "proto/base/text.h"

#include <stdlib.h>

/* Two claims to one rank are an error only once both are this old. A job that was killed and
 * started again may briefly meet the joins and groups of its last run. */
#define CONFLICT_DELAY DCP_SECOND
#define CHECK_PERIOD (100 * DCP_MILLISECOND)

void dcd_join_reject_duplicate(struct dcd *dcd, struct dcd_join *join, uint32_t host,
                               uint32_t pid) {
    uint32_t rank = dcd_request_of(join)->rank;
    struct dcp_error error;
    dcd_join_begin_error(join, DC_ERR_MISMATCH, rank, &error);
    dcp_text_append(
        error.text, sizeof error.text,
        "two processes claim rank %u: pid %u on %s, and now pid %u on %s; give each its "
        "own rank, and each job its own DC_JOB",
        rank, pid, dcd_host_name(dcd, host), join->announcement.pid,
        dcd_host_name(dcd, join->host));
    dcd_join_reject(dcd, join, &error);
}

/* ---- With groups */

/* A process may be in thousands of groups of one name. Each was checked against those before it, so
 * a few of the latest stand for all. */
#define COMPARED_GROUPS 16

/* The latest working groups that these joins name. Returns how many. */
static size_t find_namesakes(const struct dcd *dcd, const struct dcd_waitlist *waitlist,
                             const struct dcd_group *groups[COMPARED_GROUPS]) {
    uint64_t key = dcd_lineage_key(waitlist->name_key, &waitlist->name.join);
    size_t count = 0;
    DCD_EACH_WITH_KEY (struct dcd_group, group, by_lineage, &dcd->groups_by_lineage, key) {
        if (!dcd_group_has_failed(group) && dcd_waitlist_names(waitlist, group))
            groups[count++] = group;
        if (count == COMPARED_GROUPS)
            break;
    }
    return count;
}

/* The live process, other than this join's, that holds its rank. */
static const struct dcd_rank *holder_in(const struct dcd_group *group,
                                        const struct dcd_join *join) {
    if (dcd_request_of(join)->rank >= group->join.ranks)
        return NULL;
    const struct dcd_rank *holder = &group->ranks[dcd_request_of(join)->rank];
    bool is_other = holder->host != join->host || holder->pid != join->announcement.pid;
    return is_other && !holder->departure ? holder : NULL;
}

bool dcd_conflicts_with_a_group(const struct dcd *dcd, const struct dcd_waitlist *waitlist) {
    const struct dcd_group *groups[COMPARED_GROUPS];
    for (size_t i = find_namesakes(dcd, waitlist, groups); i-- > 0;) {
        DCD_EACH_WAITING (join, waitlist)
            if (holder_in(groups[i], join))
                return true;
    }
    return false;
}

static void reject_held(struct dcd *dcd, struct dcd_waitlist *waitlist, uint64_t came_by) {
    const struct dcd_group *groups[COMPARED_GROUPS];
    for (size_t i = find_namesakes(dcd, waitlist, groups); i-- > 0;) {
        DCD_EACH_WAITING (join, waitlist) {
            const struct dcd_rank *holder = holder_in(groups[i], join);
            if (holder && join->client && join->since <= came_by)
                dcd_join_reject_duplicate(dcd, join, holder->host, holder->pid);
        }
    }
}

/* ---- With each other */

static void describe_terms(const struct dcd_join *join, struct dcp_error *error) {
    const struct dcp_join *request = dcd_request_of(join);
    dcp_text_append(error->text, sizeof error->text, "rank %u has size %u%s%s%s", request->rank,
                    request->ranks,
                    request->flags & DCP_JOIN_TAKES_ALL ? " plus all newcomers" : "",
                    request->flags & DCP_JOIN_EXACT ? " and is exact" : "",
                    request->flags & DCP_JOIN_TREE ? " and is a tree" : "");
}

/* A rank of protocol 1 cannot ask for a tree, so to be told that it did not would be no help. */
static void reject_old_member(struct dcd *dcd, const struct dcd_join *old) {
    uint32_t rank = dcd_request_of(old)->rank;
    struct dcp_error error;
    dcd_join_begin_error(old, DC_ERR_VERSION, rank, &error);
    dcp_text_append(error.text, sizeof error.text,
                    "DC_GROUP_TREE needs protocol 2, and the %s of rank %u (pid %u on %s) speaks "
                    "only protocol 1; upgrade that",
                    dcd_peer_version(dcd->cluster, old->host) == 1 ? "daemon" : "library", rank,
                    old->announcement.pid, dcd_host_name(dcd, old->host));
    dcd_waitlist_reject(dcd, old->waitlist, &error);
}

static bool is_too_old_for(const struct dcd_join *old, const struct dcd_join *join) {
    return !dcd_request_of(old)->version && dcd_request_of(join)->flags & DCP_JOIN_TREE;
}

static void reject_mismatch(struct dcd *dcd, const struct dcd_join *join,
                            const struct dcd_join *other) {
    if (is_too_old_for(join, other) || is_too_old_for(other, join)) {
        reject_old_member(dcd, dcd_request_of(join)->version ? other : join);
        return;
    }
    struct dcp_error error;
    dcd_join_begin_error(join, DC_ERR_MISMATCH, dcd_request_of(other)->rank, &error);
    dcp_text_append(error.text, sizeof error.text, "the ranks disagree on its size or flags: ");
    describe_terms(join, &error);
    dcp_text_append(error.text, sizeof error.text, ", ");
    describe_terms(other, &error);
    dcd_waitlist_reject(dcd, join->waitlist, &error);
}

static bool came_before(const struct dcd_join *a, const struct dcd_join *b) {
    uint64_t first = a->announcement.time, second = b->announcement.time;
    return first != second ? first < second : a->host < b->host;
}

/* By rank, the first claim among those that came by that time. NULL without memory. */
static struct dcd_join **first_claims(const struct dcd_waitlist *waitlist, uint64_t came_by,
                                      uint32_t *ranks) {
    *ranks = 1;
    DCD_EACH_WAITING (join, waitlist)
        *ranks = (uint32_t)dcp_max(*ranks, dcd_request_of(join)->rank + 1);
    struct dcd_join **claims = calloc(*ranks, sizeof(void *));
    if (!claims)
        return NULL;
    DCD_EACH_WAITING (join, waitlist) {
        struct dcd_join **claim = &claims[dcd_request_of(join)->rank];
        if (join->since <= came_by && (!*claim || came_before(join, *claim)))
            *claim = join;
    }
    return claims;
}

static void reject_rivals(struct dcd *dcd, struct dcd_join *asker, uint64_t came_by) {
    uint32_t ranks = 0;
    struct dcd_join **claims = first_claims(asker->waitlist, came_by, &ranks);
    if (!claims)
        return;
    DCD_EACH_WAITING (join, asker->waitlist) {
        const struct dcd_join *first = claims[dcd_request_of(join)->rank];
        if (join->client && join->since <= came_by && first && first != join &&
            !dcd_same_process(join, first->host, first->announcement.pid))
            dcd_join_reject_duplicate(dcd, join, first->host, first->announcement.pid);
    }
    const struct dcd_join *own = asker->waiting ? claims[dcd_request_of(asker)->rank] : NULL;
    for (uint32_t rank = 0; own && own->waiting && rank < ranks; rank++)
        if (claims[rank] && !dcd_same_size_and_flags(own, claims[rank]))
            reject_mismatch(dcd, own, claims[rank]);
    free(claims);
}

void dcd_conflicts_resolve(struct dcd *dcd, struct dcd_join *join, bool now) {
    uint64_t time = dcp_now(), delay = now ? 0 : CONFLICT_DELAY;
    if (time - join->since < delay || (!now && time - join->waitlist->checked_at < CHECK_PERIOD))
        return;
    join->waitlist->checked_at = time;
    reject_held(dcd, join->waitlist, time - delay);
    reject_rivals(dcd, join, time - delay);
}
