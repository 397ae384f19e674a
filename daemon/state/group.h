/* A group, as one of its nodes holds it. It exists from the moment its ranks are known until its
 * local ranks have left and its operations have let go of their memory. */
#ifndef DCD_STATE_GROUP_H
#define DCD_STATE_GROUP_H

#include "daemon/base/tasks.h"
#include "daemon/cluster/messages.h"
#include "daemon/state/channel.h"
#include "daemon/state/client.h"

/* The life of a group, in which bracketed states may be skipped. lifecycle.c has the full table.
 *
 *   FORMING --> READY --> RUNNING [--> DYING or TIMED_OUT] [--> FAILING] --> FAILED
 *      |          |
 *      +----------+--> JOIN_FAILED
 *
 * The bracketed states put a failure off for a moment, during which the ranks still see a group
 * that runs. A group goes to ENDED once it has no local rank and no work left, from any state but
 * FORMING, READY and FAILING. */
enum dcd_group_state {
    DCD_GROUP_FORMING,     /* waits for links to all its other nodes */
    DCD_GROUP_READY,       /* waits to hear that all its nodes are ready; nothing is sent yet */
    DCD_GROUP_RUNNING,     /* its ranks' joins succeed, and they can run operations */
    DCD_GROUP_DYING,       /* a local rank died between operations; the others may finish theirs */
    DCD_GROUP_TIMED_OUT,   /* an operation timed out, and the nodes are being asked why */
    DCD_GROUP_FAILING,     /* another node failed an operation; earlier ones may finish first */
    DCD_GROUP_JOIN_FAILED, /* failed before it started, so its ranks' joins fail */
    DCD_GROUP_FAILED,      /* its pending and later operations fail */
    DCD_GROUP_ENDED,       /* it can no longer be found, and is about to be freed */
    DCD_GROUP_STATES
};

/* A rank on this node. */
struct dcd_member {
    struct dcp_list link; /* in its client's members, and then perhaps in its lost ones */
    struct dcd_group *group;
    struct dcd_client *client; /* NULL if it died before the group formed */
    uint64_t handle;           /* the client's name for it; 0 until its join has been answered */
    uint32_t rank;
    bool left;
    struct dcd_index_node by_handle; /* in its client, from its admission until it leaves */
    struct dcd_channel *pairs;       /* see dcd_channel_after */
    /* How far dcd_member_prepare_to_leave has got. */
    struct dcd_channel *last_prepared;
    bool is_prepared;
    /* Where else its process may be going on, which a shrink must know: see membership/growth.h. */
    uint64_t grown_from;    /* the epoch of its smaller group, while it could go back to that */
    uint32_t larger_groups; /* made from this one: those that it is in, or has gone on from */
};

/* A rank on any node. */
struct dcd_rank {
    uint32_t host, pid;
    struct dcd_departure *departure; /* once it has left between operations */
    bool link_lost;                  /* what its node has sent may have been lost */
    bool silent;                     /* it has left, and no envelope of its is on the way here */
};

struct dcd_group {
    struct dcp_list link;
    struct dcd *dcd;
    unsigned references;
    struct dcd_index_node by_epoch, by_name, by_lineage;
    struct dcd_task task; /* ends it, and later frees it */
    uint64_t retired;     /* a number from last_id, or 0: see walk.h */
    struct dcp_list in_walk;

    /* Fixed when it is created. */
    uint64_t epoch; /* its random id, the same on all its nodes */
    uint32_t uid;
    struct dcd_token token;
    uint64_t job_key;
    struct dcp_join join; /* its names, size and flags, as in dcd_formation */
    struct dcp_roster roster;
    char old_member[DCP_NAME_SIZE + 64]; /* the rank or daemon that keeps it at protocol 1 */

    struct dcd_rank *ranks;
    uint16_t *nodes; /* by host, up to `hosts`: its node in this group plus 1, or 0 */
    uint32_t hosts;
    struct dcd_member *members; /* by local rank */
    uint32_t present;           /* members that have not left */
    uint32_t departed;          /* ranks that have a departure */
    struct dcp_list channels;
    struct dcd_index channels_by_id;
    struct dcd_channel *collectives;
    struct dcd_channel *shared_channels; /* all but the pairs: see dcd_channel_after */
    struct dcp_list working;             /* the channels that have work */
    size_t polled;                       /* how many the poller has */
    size_t recorders;                    /* on all its boards */
    uint64_t staged_operations;          /* in which a local rank had to stage device memory */
    uint32_t spare_cells;                /* see dcp_ring_take */
    uint64_t address_space;              /* the least limit on that of its local ranks */

    /* Only executor.c uses these. */
    struct {
        bool has_device, is_candidate, is_logged;
        enum dcp_executor_state state;
        char objection[DCP_REASON_SIZE]; /* why it is no candidate */
        uint64_t by_daemon;              /* operations within the node that the daemon has run */
    } kernels;

    /* Only lifecycle.c writes these. */
    enum dcd_group_state state;
    struct dcp_error failure; /* its status is DC_OK until the group fails */

    /* Set by monitor/mismatch.c while it fetches sites. It came first, so the group fails with it.
     */
    const struct dcp_error *mismatch;

    /* The modules' own state. Each type is defined only in the file that uses it. */
    struct dcd_lifecycle *lifecycle;
    struct dcd_mailbox *mailbox;
    struct dcd_shrink *shrink;
    struct dcd_traffic *traffic;
    struct dcd_watch *watch;
};

/* Its members have no clients yet. With `routing` NULL, this daemon chooses the routing. */
dc_status dcd_group_create(struct dcd *dcd, const struct dcd_formation *formation,
                           const struct dcd_rank_info *infos, const struct dcp_routing *routing,
                           uint64_t address_space, struct dcd_group **result,
                           struct dcp_error *error);

/* Never one that has ended. */
struct dcd_group *dcd_group_find(const struct dcd *dcd, uint64_t epoch);

/* The keys of groups_by_name and groups_by_lineage. Other groups may have the same by chance. */
uint64_t dcd_name_key(uint32_t uid, const struct dcd_token *token, const struct dcp_join *join);

static inline uint64_t dcd_lineage_key(uint64_t name_key, const struct dcp_join *join) {
    return dcp_hash(name_key, join->lineage);
}

/* A group holds one reference to itself until it has ended. */
void dcd_group_ref(struct dcd_group *group);
void dcd_group_unref(struct dcd_group *group);

void dcd_group_add_member(struct dcd_group *group, uint32_t local_rank, struct dcd_client *client);

/* Gives it the handle by which its client names it, and finds it by that. */
void dcd_member_admit(struct dcd_member *member);
struct dcd_member *dcd_member_find(const struct dcd_client *client, uint64_t handle);

/* Leaving takes a look at each of the member's channels, which may be thousands. The first of these
 * looks at one more, and returns false once none is left. The second looks at all that remain. */
bool dcd_member_prepare_to_leave(struct dcd_member *member);
void dcd_member_leave(struct dcd_member *member, enum dcd_leaving how);

/* A process that has lost its connection can begin operations until it ends, since those within a
 * node need no daemon. So its channels get a second look then, again one for each call. */
bool dcd_member_look_again(struct dcd_member *member);

/* Has the channels that have work looked at, because that may have to be given up. */
void dcd_group_poll_working(const struct dcd_group *group);

// NOLINTBEGIN(bugprone-macro-parentheses): `channel` is declared here
#define DCD_EACH_WORKING(channel, group)                                                     \
    for (struct dcd_channel *channel = dcd_working_after(group, &(group)->working); channel; \
         channel = dcd_working_after(group, &channel->in_working))
// NOLINTEND(bugprone-macro-parentheses)

static inline struct dcd_channel *dcd_working_after(const struct dcd_group *group,
                                                    const struct dcp_list *link) {
    return dcp_list_item(&group->working, link->next, offsetof(struct dcd_channel, in_working));
}

/* Takes the departure, which is the first for its rank. */
void dcd_group_add_departure(struct dcd_group *group, struct dcd_departure *departure);

/* Wakes the members that have not left. */
void dcd_group_ring(const struct dcd_group *group);

/* To the group's other nodes. */
void dcd_group_send(const struct dcd_group *group, enum dcd_peer_type type, const void *body,
                    size_t size);

static inline uint32_t dcd_group_host(const struct dcd_group *group, uint32_t node) {
    return group->ranks[dcp_rank_on(&group->roster.placement, node, 0)].host;
}

/* False if it has no rank on that host. */
static inline bool dcd_group_find_node(const struct dcd_group *group, uint32_t host,
                                       uint32_t *node) {
    *node = (host < group->hosts ? group->nodes[host] : 0) - 1U;
    return *node != UINT32_MAX;
}

/* Whether the link to one of its nodes is down. If so, *host is the first such. */
bool dcd_group_find_unreachable(const struct dcd_group *group, uint32_t *host);

/* Appends, for example, "rank 3 (pid 4021 on gpu07)". */
void dcd_group_name_rank(const struct dcd_group *group, uint32_t rank, char *text, size_t size);

/* Refuses `what`, such as "growing", if the group runs at protocol 1, and says because of whom. */
dc_status dcd_group_refuse_v1(const struct dcd_group *group, const char *what,
                              struct dcp_error *error);

/* ---- lifecycle.c */

/* Neither of these two turns false again. Ask the first only of a group that has not ended. */
static inline bool dcd_group_has_started(const struct dcd_group *group) {
    return group->state >= DCD_GROUP_RUNNING && group->state != DCD_GROUP_JOIN_FAILED;
}

static inline bool dcd_group_has_failed(const struct dcd_group *group) {
    return group->failure.status != DC_OK;
}

static inline bool dcd_group_has_ended(const struct dcd_group *group) {
    return group->state == DCD_GROUP_ENDED;
}

/* For dcd_group_create. False if there is no memory. */
bool dcd_group_init_lifecycle(struct dcd_group *group);

/* Forming. Each node reports to rank 0's node when it is ready, which then starts them all. */
void dcd_group_try_ready(struct dcd_group *group);
void dcd_group_on_node_ready(struct dcd_group *group);
void dcd_group_start(struct dcd_group *group);

/* Of a group that has not started. Rank 0's node decides whether it does, so that either all its
 * joins succeed or none does. A failure that is known only here leaves that open. */
bool dcd_group_may_start(const struct dcd_group *group);

/* Fails it at once, and tells its other nodes. Only the first failure counts. */
void dcd_group_fail(struct dcd_group *group, const struct dcp_error *error);

/* The same, with the operation `what` and the group before the cause. */
void dcd_group_fail_operation(struct dcd_group *group, struct dcp_key key, const char *what,
                              const struct dcp_error *cause);

/* The same with DC_ERR_PEER, because of a rank. The second is for one that, as `how` says, "was
 * lost" before the group started. */
void dcd_group_fail_for_rank(struct dcd_group *group, uint32_t rank, const char *text);
void dcd_group_fail_absent(struct dcd_group *group, uint32_t rank, const char *how);

/* A local rank has died after its last operation. A running group fails a moment later. */
void dcd_group_on_death(struct dcd_group *group, const struct dcd_departure *death);

/* An operation has timed out. If this returns true, the caller finds out why and fails the group.
 * Otherwise another failure is on its way already. */
bool dcd_group_on_time_out(struct dcd_group *group);

/* Another node has failed it. The failure may wait for some operations. Meanwhile the channel of
 * collectives is polled, and each turn of that must call dcd_group_check_deferral. */
void dcd_group_on_remote_failure(struct dcd_group *group, uint32_t host,
                                 const struct dcp_error *error);
void dcd_group_check_deferral(struct dcd_group *group);

/* Forming groups may now be ready. */
void dcd_groups_on_link_up(struct dcd *dcd, uint32_t host);

/* Fails the groups that still had a rank on `host`. If they are many, that takes some turns. */
void dcd_groups_on_link_down(struct dcd *dcd, uint32_t host, const char *cause);

/* Fails every group, because this daemon, as `cause` says, "was stopped". */
void dcd_groups_stop(struct dcd *dcd, const char *cause);
bool dcd_groups_are_busy(const struct dcd *dcd);

/* After whatever may have let it end. It does so once the caller has returned to the loop. */
void dcd_group_end_if_done(struct dcd_group *group);

#endif
