#include "daemon/inspect/status.h"

#include "daemon/cluster/cluster.h"
#include "daemon/group/join.h"
#include "daemon/group/watch.h"
#include "proto/base/text.h"
#include "proto/wire/shared.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* cJSON passes a failed allocation on as NULL, which its other functions accept. */
static cJSON *add_item(cJSON *array) {
    cJSON *item = cJSON_CreateObject();
    if (cJSON_AddItemToArray(array, item))
        return item;
    cJSON_Delete(item);
    return NULL;
}

/* As digits, because cJSON's doubles lose some. */
static void add_count(cJSON *object, const char *key, uint64_t value) {
    char digits[24];
    snprintf(digits, sizeof digits, "%" PRIu64, value);
    cJSON_AddRawToObject(object, key, digits);
}

static void add_text(cJSON *object, const char *key, const char *text) {
    char safe[sizeof(struct dcp_error)];
    if (!text) {
        cJSON_AddNullToObject(object, key);
        return;
    }
    snprintf(safe, sizeof safe, "%s", text);
    dcp_text_sanitize(safe, sizeof safe);
    cJSON_AddStringToObject(object, key, safe);
}

static void add_clients(cJSON *array, const struct dcd *dcd, const struct dcd_client *viewer) {
    DCP_EACH (struct dcd_client, client, &dcd->clients) {
        /* One without a bell is no context: it only came to look. */
        if (client->closed || !client->bell ||
            !dcd_client_may_see_tenant(viewer, client->uid, &client->token))
            continue;
        cJSON *item = add_item(array);
        add_count(item, "pid", client->pid);
        add_count(item, "uid", client->uid);
        add_text(item, "command", client->command);
        if (client->device == DCP_ON_HOST)
            cJSON_AddNullToObject(item, "device");
        else
            add_count(item, "device", (uint64_t)client->device);
        add_count(item, "mapped_bytes", client->mapped_bytes);
    }
}

static void add_member(cJSON *item, const struct dcd_group *group, uint32_t seat) {
    const struct dcd_member *member = &group->members[seat];
    uint64_t operations = 0;
    DCP_EACH (struct dcd_channel, channel, &group->channels) {
        bool pair = DCP_IS_PAIR(channel->engine.id);
        for (uint32_t i = pair ? 0 : seat; i < (pair ? channel->engine.placement.seats : seat + 1);
             i++)
            if (dcd_channel_member_at(channel, i) == member)
                operations += atomic_load(&channel->engine.board.seats[i].retired);
    }
    char what[DCP_WHAT_SIZE] = "";
    if (dcd_member_is_waiting(member))
        dcd_channel_describe(member->waits_on, member->waits_for, what, sizeof what);
    add_count(item, "rank", member->rank);
    add_count(item, "pid", group->ranks[member->rank].pid);
    add_text(item, "state", member->left ? "left" : "joined");
    add_count(item, "operations", operations);
    add_text(item, "waiting", what[0] ? what : NULL);
}

static void add_groups(cJSON *array, const struct dcd *dcd, const struct dcd_client *viewer) {
    DCP_EACH (struct dcd_group, group, &dcd->groups) {
        if (group->ending || !dcd_client_may_see(viewer, group))
            continue;
        char id[24];
        snprintf(id, sizeof id, "%016" PRIx64, group->epoch);
        cJSON *item = add_item(array);
        add_text(item, "id", id);
        add_text(item, "job", group->join.job);
        add_text(item, "name", group->join.name);
        add_count(item, "uid", group->uid);
        add_count(item, "ranks", group->join.ranks);
        add_count(item, "nodes", group->roster.placement.nodes);
        add_text(item, "state", group->failed ? "failed" : "ok");
        add_text(item, "failure", group->failed ? group->failure.text : NULL);
        add_count(item, "staged_operations", group->staged_operations);
        cJSON *members = cJSON_AddArrayToObject(item, "members");
        for (uint32_t seat = 0; seat < group->roster.placement.seats; seat++)
            add_member(add_item(members), group, seat);
    }
}

static void add_joins(cJSON *array, const struct dcd *dcd, const struct dcd_client *viewer) {
    DCP_EACH (struct dcd_join, join, &dcd->joins) {
        const struct dcd_announcement *announcement = &join->announcement;
        if (!join->waiting ||
            !dcd_client_may_see_tenant(viewer, announcement->uid, &announcement->token))
            continue;
        cJSON *item = add_item(array);
        add_text(item, "job", announcement->join.job);
        add_text(item, "name", announcement->join.name);
        add_count(item, "uid", announcement->uid);
        add_count(item, "rank", announcement->join.rank);
        add_count(item, "ranks", announcement->join.ranks);
        add_count(item, "pid", announcement->pid);
        add_text(item, "node", dcd_host_name(dcd, join->host));
    }
}

static void add_peers(cJSON *array, const struct dcd *dcd) {
    for (uint32_t host = 0; dcd->fabric && host < dcd->config.cluster.node_count; host++) {
        const struct dcd_node *node = &dcd->config.cluster.nodes[host];
        if (host == dcd_this_host(dcd))
            continue;
        uint64_t sent = 0, received = 0;
        dcd_fabric_traffic(dcd->fabric, host, &sent, &received);
        cJSON *item = add_item(array);
        add_text(item, "name", node->name);
        add_text(item, "address", node->address);
        add_count(item, "port", node->port);
        add_text(item, "state", dcd_peer_state(dcd, host));
        add_count(item, "sent_bytes", sent);
        add_count(item, "received_bytes", received);
    }
}

static char *print_status(const struct dcd *dcd, const struct dcd_client *viewer) {
    size_t resident = 0;
    uv_resident_set_memory(&resident);
    cJSON *status = cJSON_CreateObject();
    add_text(status, "version", DC_VERSION);
    add_text(status, "node", dcd->config.cluster.node);
    add_count(status, "pid", (uint64_t)getpid());
    add_count(status, "uptime_seconds", (dcp_now() - dcd->started) / DCP_SECOND);
    add_count(status, "resident_bytes", resident);
    add_text(status, "socket", dcd->config.socket);
    add_text(status, "isa", dcp_work_isa());
    cJSON_AddBoolToObject(status, "draining", dcd->draining);
    cJSON_AddBoolToObject(status, "cuda", dcd_devices_supported());
    add_clients(cJSON_AddArrayToObject(status, "clients"), dcd, viewer);
    add_groups(cJSON_AddArrayToObject(status, "groups"), dcd, viewer);
    add_joins(cJSON_AddArrayToObject(status, "joins"), dcd, viewer);
    add_peers(cJSON_AddArrayToObject(status, "peers"), dcd);
    cJSON *devices = dcd_devices_describe(dcd->devices);
    if (!cJSON_AddItemToObject(status, "devices", devices))
        cJSON_Delete(devices);
    char *text = cJSON_PrintUnformatted(status);
    cJSON_Delete(status);
    return text;
}

dc_status dcd_status_write(const struct dcd *dcd, const struct dcd_client *viewer, int *fd,
                           struct dcp_error *error) {
    char *text = print_status(dcd, viewer);
    if (!text)
        return dcp_fail_memory(error);
    size_t size = strlen(text);
    dc_status status = dcp_shared_create("dc-status", size, fd, error);
    if (status == DC_OK && pwrite(*fd, text, size, 0) != (ssize_t)size) {
        status = dcp_fail_errno(error, "writing the status");
        close(*fd);
    }
    cJSON_free(text);
    return status;
}
