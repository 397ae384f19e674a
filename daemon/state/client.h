/* The other end of a connection to the Unix socket: a context of the library, or dcctl. It outlives
 * its connection while a group still needs its arenas. */
#ifndef DCD_STATE_CLIENT_H
#define DCD_STATE_CLIENT_H

#include "daemon/base/tasks.h"
#include "daemon/base/token.h"
#include "daemon/device/device.h"
#include "daemon/state/daemon.h"
#include "proto/base/rlimit.h"

#include <stdatomic.h>

struct dcd_group;
struct dcd_member;
struct dcd_question;

enum dcd_leaving {
    DCD_LEFT,
    DCD_EXITED,
    DCD_DIED,        /* or has closed its socket, which looks the same at first */
    DCD_DISCONNECTED /* by the daemon; the process may live on */
};

struct dcd_client {
    struct dcp_list link;
    struct dcd *dcd;
    unsigned references;
    int socket;     /* -1 once the daemon has hung up */
    unsigned holds; /* see dcd_client_hold */
    bool closed;
    bool has_ended;               /* its process has, with all its threads */
    void *watcher;                /* which has its pidfd, for as long as that matters; or NULL */
    struct dcp_list lost_members; /* that it was when it was closed, until they are settled */
    struct dcd_task settling;     /* takes a last look at those, once the process has ended */
    uint32_t request;             /* the type of the one that awaits its reply, or 0 */

    /* Who it is. */
    uint32_t pid, uid;
    struct dcd_token token;
    bool admin; /* it came through the administrators' socket */
    char command[16];
    uint32_t version;       /* of the protocol, from its hello */
    uint64_t address_space; /* its limit, as it has said */

    /* What it has. */
    int32_t device; /* or DCP_ON_HOST */
    enum dcp_kernels_wish kernels;
    bool delegates; /* DC_SUBMIT=socket, which is why `kernels` are the daemon's */
    bool has_mps;
    struct dcp_list arenas, members;
    const struct dcd_member *largest; /* see dcd_client_largest_membership; NULL after a change */
    struct dcd_index arenas_by_id, members_by_handle;
    struct dcp_list joins; /* of dcd_join */
    uint64_t last_job;     /* that it joined; between two groups, its only trace of being in one */
    struct dcd_task ringing;
    uint64_t mapped_bytes;
    uint32_t groups;       /* that have it as a member, even as one that has left */
    bool may_be_read;      /* its memory, by a rank of protocol 1, whose steps cannot be revoked */
    atomic_uint *doorbell; /* the futex that it sleeps on, at the start of its first host arena */
    uint64_t doorbell_arena;
    /* For monitor/inquiry.c: the question that it has yet to answer, or NULL, and their count. */
    struct dcd_question *question;
    uint32_t questions;
    bool has_lifeline;   /* a reference to the daemon's */
    char *staging_cause; /* why its last CUDA IPC handle did not open, or NULL */
    bool staging_logged;
    /* For exec/errands.c: a bit for each bay of its workshop that is in use, and who waits for one.
     */
    uint32_t busy_bays;
    struct dcp_list bay_line;
};

/* For a socket that has just been accepted. The caller gets one reference and one hold. */
dc_status dcd_client_create(struct dcd *dcd, int socket, bool admin, struct dcd_client **result,
                            struct dcp_error *error);

/* Takes one small step of closing, and returns false once little is left for dcd_client_close. */
bool dcd_client_prepare_to_close(struct dcd_client *client, enum dcd_leaving how);

/* Takes it out of its groups and lets go of its device. Later replies go nowhere. */
void dcd_client_close(struct dcd_client *client, enum dcd_leaving how);

/* A client takes the daemon's hanging up to mean that its memory is no longer touched, and reuses
 * it. So whatever may touch that has a hold, and the socket closes with the last of them. */
static inline void dcd_client_hold(struct dcd_client *client) {
    client->holds++;
}

void dcd_client_release(struct dcd_client *client);

/* The member has lost its connection, but its process may be in the middle of a step. Its claims
 * become void once that has ended. */
void dcd_client_lose_member(struct dcd_client *client, struct dcd_member *member);
void dcd_client_on_process_ended(struct dcd_client *client);

/* Its member in the group with the most ranks, and of several the earliest. NULL if it is in none.
 * It may have thousands of groups and of streams, so the answer is kept until its groups change. */
const struct dcd_member *dcd_client_largest_membership(struct dcd_client *client);

/* For a member that is about to be freed. */
void dcd_client_forget_member(struct dcd_client *client);

/* Its process is ending. What it has sent is still served, and then it is disconnected. */
void dcd_client_end_input(const struct dcd_client *client);

static inline void dcd_client_ref(struct dcd_client *client) {
    client->references++;
}

void dcd_client_unref(struct dcd_client *client);

/* Wakes its threads that sleep on its doorbell. */
void dcd_client_ring(const struct dcd_client *client);
/* The same as a task, for a caller that may have thousands to wake. */
void dcd_client_ring_soon(struct dcd_client *client);

/* An administrator may inspect or abort everything. Anyone else may do so only for their own
 * tenant, which is a user id together with a job token. */
bool dcd_client_may_see(const struct dcd_client *viewer, const struct dcd_group *group);
bool dcd_client_may_see_tenant(const struct dcd_client *viewer, uint32_t uid,
                               const struct dcd_token *token);

/* Refuses all but administrators, who alone may do `what`. */
dc_status dcd_client_check_admin(const struct dcd_client *client, const char *what,
                                 struct dcp_error *error);

/* Each request gets exactly one of these, now or later. `fd` stays the caller's. */
void dcd_client_reply(struct dcd_client *client, const void *body, size_t size, int fd);
void dcd_client_reply_pending(struct dcd_client *client);
void dcd_client_reply_error(struct dcd_client *client, const struct dcp_error *error);

#endif
