#include "daemon/serve/requests.h"

#include "daemon/exec/poller.h"
#include "daemon/inspect/inspect.h"
#include "daemon/membership/abort.h"
#include "daemon/membership/drain.h"
#include "daemon/membership/join.h"
#include "daemon/membership/shrink.h"
#include "daemon/monitor/inquiry.h"
#include "daemon/monitor/mismatch.h"
#include "daemon/monitor/watch.h"
#include "daemon/serve/deaths.h"
#include "daemon/state/arena.h"
#include "daemon/state/executor.h"
#include "daemon/state/lifeline.h"
#include "daemon/state/mailbox.h"
#include "proto/base/text.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct message {
    struct dcd_client *client;
    struct dcd_session *session;
    void *body;
    size_t size;
    int *fd;
    struct dcd_member *member;   /* for a body that starts with a group */
    struct dcd_channel *channel; /* for one that starts with an address, unless of a message */
    struct dcp_error error;
};

/* Returns DC_OK if a request has had its reply, or will get it later. Otherwise `error` becomes the
 * reply, or for a notice, which has none, the client is disconnected. */
typedef dc_status handler(struct message *message);

static dc_status on_hello(struct message *message) {
    const struct dcp_hello *hello = message->body;
    const struct dcd *dcd = message->client->dcd;
    uint32_t version = (uint32_t)dcp_min(hello->newest, DCP_VERSION_NEWEST);
    if (hello->magic != DCP_MAGIC || version < dcp_max(hello->oldest, DCP_VERSION_OLDEST))
        return dcp_fail(
            &message->error, DC_ERR_VERSION,
            "the library speaks protocol versions %u to %u, and dcd %s speaks %d to %d; "
            "upgrade the older one",
            hello->oldest, hello->newest, DC_VERSION, DCP_VERSION_OLDEST, DCP_VERSION_NEWEST);
    struct dcp_welcome welcome = {.version = version,
                                  .pid = (uint32_t)getpid(),
                                  .features = (dcd_devices_supported() ? DCP_FEATURE_CUDA : 0) |
                                              (dcd->cluster ? DCP_FEATURE_CLUSTER : 0) |
                                              (message->client->admin ? DCP_FEATURE_ADMIN : 0)};
    snprintf(welcome.node, sizeof welcome.node, "%s", dcd->config.cluster.node);
    snprintf(welcome.admin_socket, sizeof welcome.admin_socket, "%s", dcd->admin_socket);
    if (hello->token_size > message->size - sizeof *hello)
        return dcp_fail(&message->error, DC_ERR_INVALID, "the job token is cut short");
    message->client->token = dcd_token_of((const char *)(hello + 1), hello->token_size);
    message->client->version = version;
    message->session->said_hello = true;
    dcd_client_reply(message->client, &welcome, sizeof welcome, -1);
    return DC_OK;
}

static dc_status on_lifeline(struct message *message) {
    struct dcd_client *client = message->client;
    int fd = -1;
    if (client->has_lifeline)
        return dcp_fail(&message->error, DC_ERR_INVALID, "this context has the lifeline already");
    DCP_TRY(dcd_lifeline_get(client->dcd, &fd, &message->error));
    client->has_lifeline = true;
    dcd_client_reply(client, NULL, 0, fd);
    return DC_OK;
}

static dc_status on_limits(struct message *message) {
    message->client->address_space = ((const struct dcp_limits *)message->body)->address_space;
    struct dcp_limits own = {dcp_rlimit(RLIMIT_AS)};
    dcd_client_reply(message->client, &own, sizeof own, -1);
    return DC_OK;
}

static dc_status on_inspect(struct message *message) {
    return dcd_inspect_request(message->client, message->body, &message->error);
}

static dc_status on_arena_add(struct message *message) {
    dcd_arena_add(message->client, message->body, *message->fd);
    *message->fd = -1;
    return DC_OK;
}

/* Device memory is only for ranks that run their own kernels, and only while its owner is one. */
static dc_status check_lending(const struct dcd_member *owner, const struct dcd_arena *arena,
                               struct dcp_error *error) {
    if (dcd_executor_state(owner->group) == DCP_EXECUTOR_DAEMON)
        return dcp_fail(error, DC_ERR_PERMISSION,
                        "a group that uses the daemon's kernels shares no device memory");
    if (owner->left)
        return dcp_fail(error, DC_ERR_PERMISSION, "rank %u has left the group", owner->rank);
    if (arena->fd < 0)
        return dcp_fail(error, DC_ERR_LIMIT, "the daemon has no descriptor of that device memory");
    return DC_OK;
}

static dc_status on_arena_get(struct message *message) {
    const struct dcp_arena_get *get = message->body;
    const struct dcd_group *group = message->member->group;
    for (uint32_t local_rank = 0; local_rank < group->roster.placement.local_ranks; local_rank++) {
        const struct dcd_client *owner = group->members[local_rank].client;
        const struct dcd_arena *arena = owner ? dcd_arena_find(owner, get->arena) : NULL;
        if (!arena)
            continue;
        if (arena->memory.device != DCP_ON_HOST)
            DCP_TRY(check_lending(&group->members[local_rank], arena, &message->error));
        struct dcp_arena_info info = dcd_arena_info(arena);
        dcd_client_reply(message->client, &info, sizeof info, arena->fd);
        return DC_OK;
    }
    return dcp_fail(&message->error, DC_ERR_PERMISSION, "no rank of the group owns that memory");
}

/* Host arenas last as long as their context, because peers keep them mapped. */
static dc_status on_arena_drop(struct message *message) {
    const struct dcp_arena_info *info = message->body;
    struct dcd_arena *arena = dcd_arena_find(message->client, info->arena);
    if (arena && arena->memory.device != DCP_ON_HOST)
        dcd_arena_detach(arena);
    return DC_OK;
}

struct device_request {
    struct dcd_client *client;
    int32_t device;
};

static void on_device_open(void *argument, const struct dcp_error *error) {
    struct device_request *device_request = argument;
    struct dcd_client *client = device_request->client;
    if (error) {
        dcd_client_reply_error(client, error);
    } else if (client->closed) {
        dcd_device_release(client->dcd->devices, device_request->device);
    } else {
        client->device = device_request->device;
        dcd_client_reply(client, NULL, 0, -1);
    }
    dcd_client_unref(client);
    free(device_request);
}

static dc_status on_device(struct message *message) {
    struct dcp_device_use use = {0};
    memcpy(&use, message->body, message->size < sizeof use ? sizeof use.device : sizeof use);
    struct dcd_client *client = message->client;
    if (client->device != DCP_ON_HOST)
        return dcp_fail(&message->error, DC_ERR_INVALID, "this context already has a device");
    if (use.kernels > DCP_KERNELS_DELEGATED)
        return dcp_fail(&message->error, DC_ERR_INVALID, "%u is no choice of kernels", use.kernels);
    client->delegates = use.kernels == DCP_KERNELS_DELEGATED;
    client->kernels = client->delegates ? DCP_KERNELS_DAEMON : (enum dcp_kernels_wish)use.kernels;
    client->has_mps = use.has_mps;
    struct device_request *device_request = malloc(sizeof *device_request);
    if (!device_request)
        return dcp_fail_memory(&message->error);
    device_request->client = client;
    dcd_client_ref(client);
    dcd_device_acquire(client->dcd->devices, use.device.uuid, &device_request->device,
                       on_device_open, device_request);
    return DC_OK;
}

static dc_status on_join(struct message *message) {
    return dcd_join_request(message->client, message->body, &message->error);
}

static dc_status on_joined(struct message *message) {
    struct dcp_withdrawal *withdrawal = message->body;
    struct dcp_error *reason = message->size >= sizeof *withdrawal ? &withdrawal->reason : NULL;
    if (reason && reason->status != DC_OK)
        dcp_error_sanitize(reason);
    return dcd_join_poll(message->client, &withdrawal->ticket, reason, &message->error);
}

static dc_status on_grow(struct message *message) {
    return dcd_join_grow(message->member, message->body, &message->error);
}

static dc_status on_exclude(struct message *message) {
    return dcd_shrink_exclude(message->member, message->body, &message->error);
}

static dc_status on_shrink(struct message *message) {
    return dcd_shrink_request(message->member, message->body, &message->error);
}

static dc_status on_survivors(struct message *message) {
    return dcd_shrink_list_survivors(message->member, &message->error);
}

static dc_status on_abort(struct message *message) {
    return dcd_abort_request(message->client, message->body, &message->error);
}

static dc_status on_drain(struct message *message) {
    return dcd_drain_request(message->client, message->body, &message->error);
}

static dc_status on_channel(struct message *message) {
    const struct dcp_address *address = message->body;
    struct dcd_group *group = message->member->group;
    struct dcd_channel *channel = NULL;
    DCP_TRY(address->channel == DCP_MAILBOX
                ? dcd_mailbox_open(group, &channel, &message->error)
                : dcd_channel_get(group, address->channel, &channel, &message->error));
    if (channel->fd < 0)
        return dcp_fail(&message->error, DC_ERR_INVALID, "a pair has no board of its own");
    dcd_client_reply(message->client, NULL, 0, channel->fd);
    return DC_OK;
}

/* A pair with an end elsewhere gets its channel at once, so that a sender which leaves without
 * having woken the daemon loses nothing. */
static dc_status on_pair_open(struct message *message) {
    uint64_t id = ((const struct dcp_address *)message->body)->channel;
    struct dcd_group *group = message->member->group;
    const struct dcd_pair *pair = NULL;
    DCP_TRY(dcd_pair_get(group, id, &pair, &message->error));
    if (group->ranks[DCP_PAIR_END(id, 0)].host != group->ranks[DCP_PAIR_END(id, 1)].host)
        DCP_TRY(dcd_channel_get(group, id, &message->channel, &message->error));
    dcd_client_reply(message->client, &pair->place, sizeof pair->place, pair->fd);
    return DC_OK;
}

static dc_status on_departure(struct message *message) {
    const struct dcp_departure_query *query = message->body;
    struct dcp_error how;
    if (!dcd_watch_explain_departure(message->member->group, query->rank, &how))
        return dcp_fail(&message->error, DC_ERR_INVALID, "rank %u has not left", query->rank);
    dcd_client_reply(message->client, &how, sizeof how, -1);
    return DC_OK;
}

static dc_status on_leave(struct message *message) {
    message->session->leaving = message->member;
    dcd_group_ref(message->member->group);
    return DC_OK;
}

static dc_status on_kick(struct message *message) {
    dcd_poller_activate(message->channel);
    return DC_OK;
}

static dc_status on_submit(struct message *message) {
    const struct dcp_submit *submit = message->body;
    struct dcp_channel *engine = &message->channel->engine;
    if (submit->local_rank >= engine->placement.local_ranks ||
        dcd_channel_member_at(message->channel, submit->local_rank) != message->member)
        return DC_OK;
    const struct dcp_board *board = &engine->board;
    const char *given = (const char *)(submit + 1);
    struct dcp_slot *slot = dcp_board_slot(board, submit->local_rank, submit->sequence);
    size_t skipped = offsetof(struct dcp_slot, signature);
    memcpy((char *)slot + skipped, given + skipped, board->body_offset - skipped);
    memcpy((char *)slot + board->body_offset, given + offsetof(struct dcp_slot, body),
           board->slot_size - board->body_offset);
    dcp_slot_stamp(slot, submit->sequence);
    dcp_channel_wake(engine, false);
    dcd_poller_activate(message->channel);
    return DC_OK;
}

static dc_status on_waiting(struct message *message) {
    if (message->channel)
        dcd_watch_on_waiting(message->member, message->channel, message->body);
    else if (message->size >= sizeof(struct dcp_message_waiting))
        dcd_watch_on_message_waiting(message->member, message->body);
    return DC_OK;
}

static dc_status on_refused(struct message *message) {
    struct dcp_report *report = message->body;
    dcp_error_sanitize(&report->error);
    dcd_watch_on_refused(message->member, report->address.channel, &report->error);
    return DC_OK;
}

static dc_status on_corrected(struct message *message) {
    const struct dcp_address *address = message->body;
    dcd_watch_on_corrected(message->member, address->channel);
    return DC_OK;
}

static dc_status on_fail(struct message *message) {
    struct dcp_report *report = message->body;
    dcp_error_sanitize(&report->error);
    dcd_group_fail(message->member->group, &report->error);
    return DC_OK;
}

static dc_status on_mismatch(struct message *message) {
    struct dcp_mismatch *report = message->body;
    dcp_error_sanitize(&report->error);
    dcd_mismatch_explain(message->member->group,
                         (struct dcp_key){report->address.channel, report->sequence},
                         report->witness, &report->error);
    return DC_OK;
}

static dc_status on_goodbye(struct message *message) {
    message->session->said_goodbye = true;
    return DC_OK;
}

static dc_status on_watch(struct message *message) {
    dcd_deaths_watch(message->client);
    return DC_OK;
}

static dc_status on_executor_chosen(struct message *message) {
    dcd_executor_log(message->member->group);
    return DC_OK;
}

static dc_status on_stack(struct message *message) {
    dcd_inquiry_on_stack(message->client, message->body, message->size - sizeof(struct dcp_stack));
    return DC_OK;
}

static dc_status on_answer(struct message *message) {
    dcd_inquiry_on_answer(message->client, message->body);
    return DC_OK;
}

enum subject {
    NOTHING,
    GROUP,
    ADDRESS,  /* of a channel that the rank has a part in, and that need not exist */
    CHANNEL,  /* the same, and the channel is made */
    OPERATION /* a CHANNEL, or else the ADDRESS of a message's key */
};

static const struct route {
    handler *handle;
    size_t size;
    enum subject subject;
} routes[] = {
    [DCP_HELLO] = {on_hello, sizeof(struct dcp_hello), NOTHING},
    [DCP_LIMITS] = {on_limits, sizeof(struct dcp_limits), NOTHING},
    [DCP_INSPECT] = {on_inspect, sizeof(struct dcp_inspect), NOTHING},
    [DCP_ARENA_ADD] = {on_arena_add, sizeof(struct dcp_arena_add), NOTHING},
    [DCP_ARENA_GET] = {on_arena_get, sizeof(struct dcp_arena_get), GROUP},
    [DCP_DEVICE] = {on_device, sizeof(struct dcp_device_open), NOTHING},
    [DCP_JOIN] = {on_join, sizeof(struct dcp_join), NOTHING},
    [DCP_JOINED] = {on_joined, sizeof(struct dcp_ticket), NOTHING},
    [DCP_CHANNEL] = {on_channel, sizeof(struct dcp_address), ADDRESS},
    [DCP_PAIR_OPEN] = {on_pair_open, sizeof(struct dcp_address), ADDRESS},
    [DCP_DEPARTURE] = {on_departure, sizeof(struct dcp_departure_query), GROUP},
    [DCP_ABORT] = {on_abort, sizeof(struct dcp_abort), NOTHING},
    [DCP_DRAIN] = {on_drain, sizeof(struct dcp_drain), NOTHING},
    [DCP_SHRINK] = {on_shrink, sizeof(struct dcp_shrink), GROUP},
    [DCP_SURVIVORS] = {on_survivors, sizeof(struct dcp_address), GROUP},
    [DCP_EXCLUDE] = {on_exclude, sizeof(struct dcp_exclude), GROUP},
    [DCP_GROW] = {on_grow, sizeof(struct dcp_grow), GROUP},
    [DCP_LIFELINE] = {on_lifeline, 0, NOTHING},
    [DCP_ARENA_DROP] = {on_arena_drop, sizeof(struct dcp_arena_info), NOTHING},
    [DCP_KICK] = {on_kick, sizeof(struct dcp_address), CHANNEL},
    [DCP_SUBMIT] = {on_submit, sizeof(struct dcp_submit) + sizeof(struct dcp_slot), CHANNEL},
    [DCP_WAITING] = {on_waiting, sizeof(struct dcp_waiting), OPERATION},
    [DCP_REFUSED] = {on_refused, sizeof(struct dcp_report), OPERATION},
    [DCP_CORRECTED] = {on_corrected, sizeof(struct dcp_address), GROUP},
    [DCP_FAIL] = {on_fail, sizeof(struct dcp_report), GROUP},
    [DCP_MISMATCH] = {on_mismatch, sizeof(struct dcp_mismatch), GROUP},
    [DCP_WATCH] = {on_watch, 0, NOTHING},
    [DCP_EXECUTOR_CHOSEN] = {on_executor_chosen, sizeof(struct dcp_address), GROUP},
    [DCP_STACK] = {on_stack, sizeof(struct dcp_stack), NOTHING},
    [DCP_ANSWER] = {on_answer, sizeof(struct dcp_answer), NOTHING},
    [DCP_GOODBYE] = {on_goodbye, 0, NOTHING},
    [DCP_LEAVE] = {on_leave, sizeof(struct dcp_address), GROUP},
};

static dc_status find_subject(struct message *message, enum subject subject) {
    if (subject == NOTHING)
        return DC_OK;
    const struct dcp_address *address = message->body;
    message->member = dcd_member_find(message->client, address->group);
    if (!message->member)
        return dcp_fail(&message->error, DC_ERR_INVALID, "this context is not in that group");
    if (subject == GROUP)
        return DC_OK;
    uint64_t id = address->channel;
    uint32_t rank = message->member->rank;
    if (DCP_IS_PAIR(id) && DCP_PAIR_END(id, 0) != rank && DCP_PAIR_END(id, 1) != rank)
        return dcp_fail(&message->error, DC_ERR_PERMISSION, "that channel is between other ranks");
    struct dcd_group *group = message->member->group;
    if (subject == ADDRESS || (subject == OPERATION && dcd_group_has_message(group, id)))
        return DC_OK;
    return dcd_channel_get(group, id, &message->channel, &message->error);
}

bool dcd_request_dispatch(struct dcd_client *client, struct dcd_session *session, uint32_t type,
                          void *body, size_t size, int *fd) {
    const struct route *route = type < DCP_LENGTH(routes) ? &routes[type] : NULL;
    bool request = type < DCP_FIRST_NOTICE;
    if (!route || !route->handle || size < route->size ||
        session->said_hello == (type == DCP_HELLO) || (request && client->request))
        return false;
    if (request)
        client->request = type;
    struct message message = {
        .client = client, .session = session, .body = body, .size = size, .fd = fd};
    dc_status status = find_subject(&message, route->subject);
    if (status == DC_OK)
        status = route->handle(&message);
    if (status != DC_OK && request)
        dcd_client_reply_error(client, &message.error);
    return status == DC_OK || request;
}
