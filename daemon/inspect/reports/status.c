#include "daemon/base/turns.h"
#include "daemon/cluster/cluster.h"
#include "daemon/exec/op.h"
#include "daemon/inspect/reports/network.h"
#include "daemon/inspect/reports/node.h"
#include "daemon/membership/drain.h"
#include "daemon/membership/waitlist.h"
#include "daemon/monitor/watch.h"
#include "daemon/state/executor.h"

#include <string.h>
#include <unistd.h>

/* Each of these stages ends by starting the next one's list. */

static bool add_client(struct dcd_walk *walk) {
    struct dcd_node_report *report = dcd_node_report_of(walk);
    const struct dcd_client *client = DCD_WALK_TAKE(struct dcd_client, walk, &walk->dcd->clients);
    if (!client) {
        dcd_writer_list(&report->writer, "groups");
        return false;
    }
    /* A client without a doorbell is not a context of the library, but a tool such as dcctl. */
    if (client->closed || !client->doorbell ||
        !dcd_client_may_see_tenant(report->viewer, client->uid, &client->token))
        return true;
    cJSON *item = cJSON_CreateObject();
    dcd_json_count(item, "pid", client->pid);
    dcd_json_count(item, "uid", client->uid);
    dcd_json_text(item, "command", client->command);
    dcd_json_count_if(item, "device", client->device != DCP_ON_HOST, (uint64_t)client->device);
    dcd_json_count(item, "mapped_bytes", client->mapped_bytes);
    dcd_json_text(item, "staging_cause", client->staging_cause);
    dcd_writer_add(&report->writer, item);
    return true;
}

static bool enter_group(struct dcd_walk *walk, struct dcd_group *group) {
    struct dcd_node_report *report = dcd_node_report_of(walk);
    memset(report->members, 0, group->roster.placement.local_ranks * sizeof *report->members);
    return !dcd_group_has_ended(group) && dcd_client_may_see(report->viewer, group);
}

static void count_work(struct dcd_walk *walk, struct dcd_channel *channel, uint32_t local_rank) {
    const struct dcp_board *board = &channel->engine.board;
    if (!dcd_channel_recorders(channel))
        return;
    struct dcd_member_work *own =
        &dcd_node_report_of(walk)
             ->members[dcd_channel_member_at(channel, local_rank) - channel->group->members];
    uint64_t retired = atomic_load(&board->cursors[local_rank].retired);
    own->operations += retired;
    for (unsigned kind = 0; retired && kind < DCP_RECORDER_KINDS; kind++)
        own->bytes += board->recorders[local_rank].totals.kinds[kind].bytes;
}

static void add_member(cJSON *item, const struct dcd_member *member, struct dcd_member_work work) {
    const struct dcd_group *group = member->group;
    const struct dcd_reported_wait *wait = dcd_watch_current_wait(member);
    dcd_json_count(item, "rank", member->rank);
    dcd_json_count(item, "pid", group->ranks[member->rank].pid);
    dcd_json_text(item, "state", member->left ? "left" : "joined");
    dcd_json_count(item, "operations", work.operations);
    dcd_json_count(item, "bytes", work.bytes);
    dcd_json_text(item, "waiting", wait ? wait->what : NULL);
    dcd_json_seconds_if(item, "waited_seconds", wait, wait ? dcp_now() - wait->since : 0);
}

static void write_group(struct dcd_walk *walk, struct dcd_group *group) {
    struct dcd_node_report *report = dcd_node_report_of(walk);
    cJSON *item = cJSON_CreateObject();
    dcd_json_id(item, "id", group->epoch);
    dcd_json_text(item, "job", group->join.job);
    dcd_json_text(item, "name", group->join.name);
    dcd_json_count(item, "uid", group->uid);
    dcd_json_count(item, "ranks", group->join.ranks);
    dcd_json_count(item, "nodes", group->roster.placement.nodes);
    dcd_json_text(item, "state", dcd_group_has_failed(group) ? "failed" : "ok");
    dcd_json_text(item, "failure", dcd_group_has_failed(group) ? group->failure.text : NULL);
    dcd_json_count(item, "staged_operations", group->staged_operations);
    char reason[DCP_REASON_SIZE];
    dcd_json_text(item, "kernels", dcd_executor_describe(group, reason));
    dcd_json_text(item, "kernels_reason", reason[0] ? reason : NULL);
    dcd_json_count_if(item, "daemon_operations", dcd_executor_state(group) == DCP_EXECUTOR_RANK,
                      group->kernels.by_daemon);
    cJSON *members = cJSON_AddArrayToObject(item, "members");
    for (uint32_t local_rank = 0; local_rank < group->roster.placement.local_ranks; local_rank++)
        add_member(dcd_json_item(members), &group->members[local_rank],
                   report->members[local_rank]);
    dcd_writer_add(&report->writer, item);
}

static bool add_group(struct dcd_walk *walk) {
    static const struct dcd_group_visitor visitor = {enter_group, {count_work}, write_group};
    if (dcd_walk_groups(walk, &visitor))
        return true;
    dcd_writer_list(&dcd_node_report_of(walk)->writer, "joining_ranks");
    return false;
}

static bool add_join(struct dcd_walk *walk, bool newcomers) {
    struct dcd_node_report *report = dcd_node_report_of(walk);
    const struct dcd_join *join = DCD_WALK_TAKE(struct dcd_join, walk, dcd_join_list(walk->dcd));
    if (!join)
        return false;
    const struct dcd_announcement *announcement = &join->announcement;
    if (!join->waiting || dcd_is_newcomer(join) != newcomers ||
        !dcd_client_may_see_tenant(report->viewer, announcement->uid, &announcement->token))
        return true;
    cJSON *item = cJSON_CreateObject();
    dcd_json_text(item, "job", announcement->join.job);
    dcd_json_text(item, "group", announcement->join.name);
    dcd_json_count(item, "uid", announcement->uid);
    const struct dcp_join *asked = &announcement->join;
    dcd_json_count_if(item, "rank", asked->rank || !newcomers, asked->rank);
    dcd_json_count_if(item, "ranks", asked->ranks, asked->ranks);
    dcd_json_count(item, "pid", announcement->pid);
    dcd_json_text(item, "node", dcd_host_name(walk->dcd, join->host));
    dcd_writer_add(&report->writer, item);
    return true;
}

static bool add_joining_rank(struct dcd_walk *walk) {
    if (add_join(walk, false))
        return true;
    dcd_writer_list(&dcd_node_report_of(walk)->writer, "newcomers");
    return false;
}

static bool add_newcomer(struct dcd_walk *walk) {
    if (add_join(walk, true))
        return true;
    dcd_writer_list(&dcd_node_report_of(walk)->writer, "peers");
    return false;
}

static bool add_peer(struct dcd_walk *walk) {
    const struct dcd *dcd = walk->dcd;
    uint32_t host = walk->index++;
    if (!dcd->fabric || host >= dcd->config.cluster.node_count)
        return false;
    if (host == dcd_this_host(dcd) || !dcd_config_has_host(&dcd->config, host))
        return true;
    const struct dcd_node *node = &dcd->config.cluster.nodes[host];
    uint64_t sent = 0, received = 0;
    dcd_fabric_traffic(dcd->fabric, host, &sent, &received);
    cJSON *item = cJSON_CreateObject();
    dcd_json_text(item, "name", node->name);
    dcd_json_text(item, "address", node->address);
    dcd_json_count(item, "port", node->port);
    dcd_json_text(item, "state", dcd_peer_state(dcd->cluster, host));
    dcd_json_text(item, "trouble", dcd_peer_trouble(dcd->cluster, host));
    dcd_json_count(item, "rails",
                   (uint64_t)__builtin_popcount(dcd_fabric_rails_with(dcd->fabric, host)));
    dcd_json_count(item, "sent_bytes", sent);
    dcd_json_count(item, "received_bytes", received);
    dcd_writer_add(&dcd_node_report_of(walk)->writer, item);
    return true;
}

static bool add_daemon(struct dcd_walk *walk) {
    struct dcd_json_writer *writer = &dcd_node_report_of(walk)->writer;
    const struct dcd *dcd = walk->dcd;
    size_t resident = 0;
    uv_resident_set_memory(&resident);
    cJSON *status = cJSON_CreateObject();
    dcd_json_text(status, "version", DC_VERSION);
    dcd_json_text(status, "node", dcd->config.cluster.node);
    dcd_json_count(status, "pid", (uint64_t)getpid());
    dcd_json_count(status, "uptime_seconds", (dcp_now() - dcd->started) / DCP_SECOND);
    dcd_json_count(status, "resident_bytes", resident);
    dcd_json_seconds(status, "longest_turn_seconds", dcd_turns_so_far().longest);
    dcd_json_text(status, "socket", dcd->config.socket);
    dcd_json_text(status, "isa", dcp_work_isa());
    cJSON_AddBoolToObject(status, "draining", dcd_is_draining(dcd));
    cJSON_AddBoolToObject(status, "cuda", dcd_devices_supported());
    dcd_json_network(status, dcd);
    cJSON *devices = dcd_devices_describe(dcd->devices);
    if (!cJSON_AddItemToObject(status, "devices", devices))
        cJSON_Delete(devices);
    dcd_writer_fields(writer, status);
    dcd_writer_list(writer, "clients");
    return false;
}

dcd_stage *const dcd_report_status[] = {add_daemon,   add_client, add_group, add_joining_rank,
                                        add_newcomer, add_peer,   NULL};
