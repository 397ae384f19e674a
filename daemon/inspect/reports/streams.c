/* This node's streams, and the operations that are submitted and have not ended. */
#include "daemon/inspect/reports/node.h"
#include "daemon/monitor/facts/collect.h"
#include "proto/base/text.h"

/* These reports are bounded, whatever the clients' tables claim. */
#define MOST_ROWS 16384

static bool has_room(const struct dcd_node_report *report) {
    return report->rows < MOST_ROWS;
}

static void add_row(struct dcd_node_report *report, cJSON *row) {
    report->rows++;
    dcd_writer_add(&report->writer, row);
}

static bool end_rows(struct dcd_walk *walk) {
    struct dcd_node_report *report = dcd_node_report_of(walk);
    dcd_writer_list(&report->writer, "gaps");
    if (!has_room(report))
        dcd_writer_add(&report->writer, dcd_json_gap(walk->dcd->config.cluster.node, true));
    return false;
}

static uint64_t age(uint64_t time) {
    uint64_t now = dcp_now();
    return now - dcp_min(now, time);
}

typedef void queue_visitor(struct dcd_node_report *report, struct dcd_client *client,
                           const struct dcp_queue_copy *queue);

static bool visit_queue(struct dcd_walk *walk, queue_visitor *visit) {
    struct dcd_node_report *report = dcd_node_report_of(walk);
    struct dcd_client *client = DCD_WALK_AT(struct dcd_client, walk, &walk->dcd->clients);
    if (!client || !has_room(report))
        return false;
    const struct dcp_wait_table *wait_table = dcd_client_wait_table(client);
    if (wait_table && dcd_client_may_see_tenant(report->viewer, client->uid, &client->token) &&
        walk->index < dcp_wait_table_length(wait_table)) {
        struct dcp_queue_copy queue;
        dcd_client_read_queue(client, walk->index++, &queue);
        visit(report, client, &queue);
    } else {
        dcd_walk_advance(walk);
    }
    return true;
}

/* ---- Streams */

static void describe_hold(const struct dcd_client *client, const struct dcp_queue_copy *queue,
                          char *text, size_t size) {
    const struct dcp_wait_state *wait_state = &queue->wait_state;
    const struct dcp_item *item = queue->items;
    const struct dcd_channel *channel = NULL;
    const struct dcd_member *member = NULL;
    if (wait_state->hold == DCP_HOLD_DEVICE) {
        dcp_text_append(text, size, "its GPU");
    } else if (wait_state->hold == DCP_HOLD_STREAM) {
        dcp_text_append(text, size, "stream %u", wait_state->awaited_stream);
    } else if (wait_state->hold == DCP_HOLD_OPERATIONS && wait_state->count &&
               (member = dcd_item_member(client, item, &channel))) {
        dcp_channel_describe(item->channel, item->sequence, item->kind, item->label, text, size);
        dcp_text_append(text, size, " of group \"%.48s\"", member->group->join.name);
    }
}

/* A blocked thread stands for a host context's null stream, which is the calling thread. */
static void add_stream(struct dcd_node_report *report, struct dcd_client *client,
                       const struct dcp_queue_copy *queue) {
    bool stream = queue->role == DCP_QUEUE_STREAM;
    if (!stream && !(queue->role == DCP_QUEUE_THREAD && queue->wait_state.since))
        return;
    const struct dcd_member *member = dcd_client_largest_membership(client);
    char hold[256] = "";
    describe_hold(client, queue, hold, sizeof hold);
    cJSON *row = cJSON_CreateObject();
    dcd_json_text(row, "job", member ? member->group->join.job : NULL);
    dcd_json_count_if(row, "rank", member, member ? member->rank : 0);
    dcd_json_count(row, "pid", client->pid);
    dcd_json_count(row, "uid", client->uid);
    dcd_json_count_if(row, "device", client->device != DCP_ON_HOST, (uint64_t)client->device);
    dcd_json_text(row, "kind", stream ? "stream" : "thread");
    dcd_json_count_if(row, "stream", stream, queue->stream);
    cJSON_AddNumberToObject(row, "priority", queue->priority);
    dcd_json_count(row, "queued",
                   stream ? queue->submitted - queue->completed : queue->wait_state.count);
    dcd_json_count_if(row, "completed", stream, queue->completed);
    dcd_json_text(row, "waiting", hold[0] ? hold : NULL);
    dcd_json_seconds_if(row, "waited_seconds", hold[0], age(queue->wait_state.since));
    add_row(report, row);
}

static bool begin_streams(struct dcd_walk *walk) {
    dcd_writer_list(&dcd_node_report_of(walk)->writer, "streams");
    return false;
}

static bool list_stream(struct dcd_walk *walk) {
    return visit_queue(walk, add_stream);
}

dcd_stage *const dcd_report_streams[] = {begin_streams, list_stream, end_rows, NULL};

/* ---- Operations */

static void add_operation(struct dcd_node_report *report, const struct dcd_member *member,
                          const struct dcd_entry_fact *fact, const struct dcp_site *site,
                          const char *state) {
    const struct dcd_group *group = member->group;
    const struct dcp_entry *entry = &fact->entry;
    cJSON *row = cJSON_CreateObject();
    dcd_json_text(row, "job", group->join.job);
    dcd_json_text(row, "group", group->join.name);
    dcd_json_id(row, "group_id", group->epoch);
    dcd_json_count(row, "uid", group->uid);
    dcd_json_count(row, "rank", member->rank);
    dcd_json_count(row, "pid", group->ranks[member->rank].pid);
    dcd_json_count(row, "stream", entry->stream);
    dcd_json_operation(row, &fact->key, entry->kind, fact->label);
    dcd_json_payload(row, entry, entry->bytes);
    dcd_json_site(row, site);
    dcd_json_text(row, "state", state);
    dcd_json_seconds_if(row, "waited_seconds", entry->posted, age(entry->posted));
    add_row(report, row);
}

static void add_posted(struct dcd_walk *walk, struct dcd_channel *channel, uint32_t local_rank) {
    struct dcd_node_report *report = dcd_node_report_of(walk);
    if (!dcd_channel_recorders(channel))
        return;
    const struct dcp_board *board = &channel->engine.board;
    const struct dcd_member *member = dcd_channel_member_at(channel, local_rank);
    uint64_t retired = atomic_load(&board->cursors[local_rank].retired);
    for (uint32_t i = 0; i < board->depth && !member->left && has_room(report); i++) {
        struct dcd_entry_fact fact = {
            .key = {channel->group->epoch, channel->engine.id, retired + i}};
        struct dcp_site site;
        if (dcp_recorder_read(dcp_board_tape(board, local_rank), retired + i, &fact.entry,
                              fact.label, &site) &&
            !fact.entry.ended)
            add_operation(report, member, &fact, &site, "posted");
    }
}

static void add_queued(struct dcd_node_report *report, struct dcd_client *client,
                       const struct dcp_queue_copy *queue) {
    for (uint32_t i = 0; i < queue->wait_state.count; i++) {
        const struct dcp_item *item = &queue->items[i];
        const struct dcd_channel *channel = NULL;
        const struct dcd_member *member = dcd_item_member(client, item, &channel);
        /* The wait state may be a tenth of a second old. A message of protocol 2 has no slot, so
         * it is known from here alone. */
        if (!member || (channel && (item->state == DCP_ITEM_POSTED ||
                                    dcd_channel_has_posted(
                                        channel, channel->engine.placement.local_rank_of[item->end],
                                        item->sequence))))
            continue;
        bool posted = !channel && item->state != DCP_ITEM_QUEUED;
        const char *queued =
            queue->wait_state.hold == DCP_HOLD_DEVICE ? "waiting_for_gpu" : "queued";
        struct dcd_entry_fact fact = {.key = {member->group->epoch, item->channel, item->sequence},
                                      .entry = {.posted = posted ? queue->wait_state.since : 0,
                                                .bytes = item->bytes,
                                                .stream = queue->stream,
                                                .kind = item->kind,
                                                .type = item->type}};
        dcp_text_append(fact.label, sizeof fact.label, "%s", item->label);
        add_operation(report, member, &fact, &queue->sites[i], posted ? "posted" : queued);
    }
}

static bool begin_ops(struct dcd_walk *walk) {
    dcd_writer_list(&dcd_node_report_of(walk)->writer, "ops");
    return false;
}

static bool enter_group(struct dcd_walk *walk, struct dcd_group *group) {
    return !dcd_group_has_ended(group) &&
           dcd_client_may_see(dcd_node_report_of(walk)->viewer, group);
}

static bool list_posted(struct dcd_walk *walk) {
    static const struct dcd_group_visitor visitor = {enter_group, {add_posted}, NULL};
    return dcd_walk_groups(walk, &visitor);
}

static bool list_queued(struct dcd_walk *walk) {
    return visit_queue(walk, add_queued);
}

dcd_stage *const dcd_report_ops[] = {begin_ops, list_posted, list_queued, end_rows, NULL};
