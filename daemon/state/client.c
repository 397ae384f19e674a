#include "daemon/state/client.h"

#include "daemon/base/dispose.h"
#include "daemon/state/arena.h"
#include "daemon/state/hooks.h"
#include "daemon/state/lifeline.h"
#include "daemon/state/quota.h"
#include "daemon/state/walk.h"
#include "proto/base/text.h"
#include "proto/shm/doorbell.h"
#include "proto/wire/socket.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

static void read_command(struct dcd_client *client) {
    char path[32];
    snprintf(path, sizeof path, "/proc/%u/comm", client->pid);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return;
    if (read(fd, client->command, sizeof client->command - 1) > 0)
        client->command[strcspn(client->command, "\n")] = '\0';
    dcp_text_sanitize(client->command, sizeof client->command);
    close(fd);
}

dc_status dcd_client_create(struct dcd *dcd, int socket, bool admin, struct dcd_client **result,
                            struct dcp_error *error) {
    struct ucred peer;
    socklen_t size = sizeof peer;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0)
        return dcp_fail_errno(error, "reading a client's credentials");
    DCP_TRY(dcd_quota_take(dcd, peer.uid, DCD_CONNECTIONS, !admin, error));
    struct dcd_client *client = *result = malloc(sizeof *client);
    if (!client) {
        dcd_quota_give(dcd, peer.uid, DCD_CONNECTIONS, !admin);
        return dcp_fail_memory(error);
    }
    *client = (struct dcd_client){.dcd = dcd,
                                  .references = 1,
                                  .socket = socket,
                                  .holds = 1,
                                  .pid = (uint32_t)peer.pid,
                                  .uid = peer.uid,
                                  .admin = admin,
                                  .address_space = DCP_UNLIMITED,
                                  .device = DCP_ON_HOST};
    dcp_list_init(&client->arenas);
    dcp_list_init(&client->members);
    dcp_list_init(&client->joins);
    dcp_list_init(&client->bay_line);
    dcp_list_init(&client->lost_members);
    dcp_list_append(&dcd->clients, &client->link);
    read_command(client);
    return DC_OK;
}

void dcd_client_unref(struct dcd_client *client) {
    assert(client->references > 0);
    if (--client->references)
        return;
    assert(client->closed && !client->holds && dcp_list_empty(&client->members));
    DCP_EACH (struct dcd_arena, arena, &client->arenas)
        dcd_arena_detach(arena);
    dcd_walks_unlink(client->dcd, &client->link);
    free(client->staging_cause);
    free(client);
}

void dcd_client_ring(const struct dcd_client *client) {
    if (client->doorbell)
        dcp_doorbell_ring(client->doorbell);
}

static void ring_and_unref(struct dcd_task *task) {
    struct dcd_client *client = DCP_CONTAINER(task, struct dcd_client, ringing);
    dcd_client_ring(client);
    dcd_client_unref(client);
}

void dcd_client_ring_soon(struct dcd_client *client) {
    static const struct dcd_task_kind ringing = {"waking a client", NULL, ring_and_unref};
    if (dcd_task_is_under_way(&client->ringing))
        return;
    dcd_client_ref(client);
    dcd_task_start(&client->ringing, &ringing, client->uid);
}

bool dcd_client_may_see_tenant(const struct dcd_client *viewer, uint32_t uid,
                               const struct dcd_token *token) {
    return viewer->admin || (viewer->uid == uid && dcd_token_equal(&viewer->token, token));
}

bool dcd_client_may_see(const struct dcd_client *viewer, const struct dcd_group *group) {
    return dcd_client_may_see_tenant(viewer, group->uid, &group->token);
}

dc_status dcd_client_check_admin(const struct dcd_client *client, const char *what,
                                 struct dcp_error *error) {
    const char *socket = client->dcd->admin_socket;
    if (client->admin)
        return DC_OK;
    if (!*socket)
        return dcp_fail(error, DC_ERR_PERMISSION,
                        "only an administrator may %s, and the daemon has no admin_socket", what);
    return dcp_fail(error, DC_ERR_PERMISSION,
                    "only an administrator may %s: somebody who can open %s, such as root on the "
                    "node itself",
                    what, socket);
}

/* ---- Closing. A forked child can keep the socket open, and a live process can close it. */

/* A connection counts until its socket and its pidfd are both closed. */
static void settle_quota(const struct dcd_client *client) {
    if (client->socket < 0 && !client->watcher)
        dcd_quota_give(client->dcd, client->uid, DCD_CONNECTIONS, !client->admin);
}

void dcd_client_release(struct dcd_client *client) {
    assert(client->holds > 0);
    if (--client->holds || client->socket < 0)
        return;
    dcd_dispose_socket(client->dcd->loop, client->socket);
    client->socket = -1;
    settle_quota(client);
}

/* While groups have a closed client, the end of its process still matters: its claims become void,
 * and its memory can go. The watcher's reference may be the last. */
static void stop_watching_if_done(struct dcd_client *client) {
    void *watcher = client->watcher;
    bool is_settled = client->has_ended && dcp_list_empty(&client->lost_members);
    if (!watcher || !client->closed || (client->groups && !is_settled))
        return;
    if (client->groups && !client->may_be_read)
        dcd_arenas_empty(client);
    client->watcher = NULL;
    settle_quota(client);
    client->dcd->hooks->stop_watching(watcher);
}

static void void_claims(struct dcd_member *member) {
    atomic_store(&member->group->roster.control->gone[member - member->group->members], 1);
}

static bool settle_a_member(struct dcd_task *task) {
    struct dcd_client *client = DCP_CONTAINER(task, struct dcd_client, settling);
    struct dcd_member *member = DCP_FIRST(struct dcd_member, &client->lost_members);
    if (member && !dcd_member_look_again(member))
        dcp_list_remove(&member->link);
    return member != NULL;
}

static void on_settled(struct dcd_task *task) {
    struct dcd_client *client = DCP_CONTAINER(task, struct dcd_client, settling);
    stop_watching_if_done(client);
    dcd_client_unref(client);
}

static void start_settling(struct dcd_client *client) {
    static const struct dcd_task_kind settling = {"looking at what a process has left",
                                                  settle_a_member, on_settled};
    if (dcd_task_is_under_way(&client->settling))
        return;
    dcd_client_ref(client);
    dcd_task_start(&client->settling, &settling, client->uid);
}

void dcd_client_lose_member(struct dcd_client *client, struct dcd_member *member) {
    dcp_list_append(&client->lost_members, &member->link);
    if (!client->has_ended)
        return;
    void_claims(member);
    start_settling(client);
}

const struct dcd_member *dcd_client_largest_membership(struct dcd_client *client) {
    if (client->largest)
        return client->largest;
    DCP_EACH (struct dcd_member, member, &client->members)
        if (!client->largest || member->group->join.ranks > client->largest->group->join.ranks)
            client->largest = member;
    return client->largest;
}

void dcd_client_forget_member(struct dcd_client *client) {
    client->groups--;
    stop_watching_if_done(client);
}

void dcd_client_end_input(const struct dcd_client *client) {
    if (!client->closed)
        shutdown(client->socket, SHUT_RD);
}

void dcd_client_on_process_ended(struct dcd_client *client) {
    client->has_ended = true;
    dcd_client_end_input(client);
    DCP_EACH (struct dcd_member, member, &client->lost_members)
        void_claims(member);
    start_settling(client);
}

bool dcd_client_prepare_to_close(struct dcd_client *client, enum dcd_leaving how) {
    /* Leaving one group can leave its successor too, so the list is read afresh each time. */
    struct dcd_member *member = DCP_FIRST(struct dcd_member, &client->members);
    if (member) {
        if (!dcd_member_prepare_to_leave(member))
            dcd_member_leave(member, how);
        return true;
    }
    /* Its host arenas stay while a group needs them. */
    DCP_EACH (struct dcd_arena, arena, &client->arenas) {
        if (arena->memory.device != DCP_ON_HOST) {
            dcd_arena_detach(arena);
            return true;
        }
    }
    return false;
}

void dcd_client_close(struct dcd_client *client, enum dcd_leaving how) {
    assert(!client->closed);
    dcd_client_end_input(client);
    client->closed = true;
    while (dcd_client_prepare_to_close(client, how))
        continue;
    if (client->device != DCP_ON_HOST)
        dcd_device_release(client->dcd->devices, client->device);
    if (client->has_lifeline)
        dcd_lifeline_put(client->dcd);
    stop_watching_if_done(client);
}

/* ---- Replying */

/* The daemon never waits for a client. If its socket is full of unread replies, its input is
 * ended, and the loop then sees it as disconnected. */
static void send_reply(struct dcd_client *client, dc_status status, const void *body, size_t size,
                       int fd) {
    assert(client->request); /* each request gets exactly one reply */
    struct dcp_header header = {client->request, status};
    client->request = 0;
    if (client->closed || !dcp_socket_send(client->socket, header, body, size, fd, MSG_DONTWAIT))
        return;
    /* Descriptors count against the limit while they wait in any of the clients' sockets. */
    if (errno == ETOOMANYREFS) {
        struct dcp_error error;
        header.status = dcp_fail_errno(&error, "sending shared memory to a client");
        if (!dcp_socket_send(client->socket, header, &error, sizeof error, -1, MSG_DONTWAIT))
            return;
    }
    dcd_client_end_input(client);
}

void dcd_client_reply(struct dcd_client *client, const void *body, size_t size, int fd) {
    send_reply(client, DC_OK, body, size, fd);
}

void dcd_client_reply_pending(struct dcd_client *client) {
    send_reply(client, DC_PENDING, NULL, 0, -1);
}

void dcd_client_reply_error(struct dcd_client *client, const struct dcp_error *error) {
    send_reply(client, (dc_status)error->status, error, sizeof *error, -1);
}
