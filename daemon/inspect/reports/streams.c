/* This node's streams, and the operations that are submitted and have not ended. */
#include "daemon/inspect/agenda.h"
#include "daemon/inspect/reports/reports.h"
#include "proto/base/text.h"

/* The loop is not held up for more, whatever clients claim. */
#define MOST_ROWS 16384

struct listing {
    struct dcd_document *document;
    size_t rows;
};

static bool has_room(const struct listing *listing) {
    return listing->rows < MOST_ROWS;
}

static void add_row(struct listing *listing, cJSON *row) {
    listing->rows++;
    dcd_document_add(listing->document, row);
}

static void end_listing(const struct listing *listing, const struct dcd *dcd) {
    dcd_document_list(listing->document, "gaps");
    if (!has_room(listing))
        dcd_document_add(listing->document, dcd_json_gap(dcd->config.cluster.node, true));
}

static uint64_t age(uint64_t time) {
    uint64_t now = dcp_now();
    return now - dcp_min(now, time);
}

typedef void queue_visitor(struct listing *listing, const struct dcd_client *client,
                           const struct dcp_queue_copy *queue);

static void visit_queues(struct listing *listing, const struct dcd_client *viewer,
                         queue_visitor *visit) {
    DCP_EACH (struct dcd_client, client, &viewer->dcd->clients) {
        const struct dcp_agenda *agenda = dcd_client_agenda(client);
        if (!agenda || !dcd_client_may_see_tenant(viewer, client->uid, &client->token))
            continue;
        for (uint32_t i = 0; i < dcp_agenda_length(agenda) && has_room(listing); i++) {
            struct dcp_queue_copy queue;
            dcp_agenda_read(agenda, i, &queue);
            visit(listing, client, &queue);
        }
    }
}

/* ---- Streams */

static const struct dcd_member *largest_membership(const struct dcd_client *client) {
    const struct dcd_member *largest = NULL;
    DCP_EACH (struct dcd_member, member, &client->members)
        if (!largest || member->group->join.ranks > largest->group->join.ranks)
            largest = member;
    return largest;
}

static void word_hold(const struct dcd_client *client, const struct dcp_queue_copy *queue,
                      char *text, size_t size) {
    const struct dcp_listing *listing = &queue->listing;
    const struct dcp_item *item = queue->items;
    const struct dcd_channel *channel = NULL;
    if (listing->hold == DCP_HOLD_DEVICE) {
        dcp_text_append(text, size, "its GPU");
    } else if (listing->hold == DCP_HOLD_STREAM) {
        dcp_text_append(text, size, "stream %u", listing->awaited_stream);
    } else if (listing->hold == DCP_HOLD_OPERATIONS && listing->count &&
               dcd_item_member(client, item, &channel)) {
        dcp_channel_describe(item->channel, item->sequence, item->kind, item->label, text, size);
        dcp_text_append(text, size, " of group \"%.48s\"", channel->group->join.name);
    }
}

/* A blocked thread stands for a host context's null stream, which is the calling thread. */
static void add_stream(struct listing *listing, const struct dcd_client *client,
                       const struct dcp_queue_copy *queue) {
    bool stream = queue->role == DCP_QUEUE_STREAM;
    if (!stream && !(queue->role == DCP_QUEUE_THREAD && queue->listing.since))
        return;
    const struct dcd_member *member = largest_membership(client);
    char hold[256] = "";
    word_hold(client, queue, hold, sizeof hold);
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
                   stream ? queue->submitted - queue->completed : queue->listing.count);
    dcd_json_count_if(row, "completed", stream, queue->completed);
    dcd_json_text(row, "waiting", hold[0] ? hold : NULL);
    dcd_json_seconds_if(row, "waited_seconds", hold[0], age(queue->listing.since));
    add_row(listing, row);
}

void dcd_report_streams(struct dcd_document *document, const struct dcd_client *viewer) {
    struct listing listing = {document, 0};
    dcd_document_list(document, "streams");
    visit_queues(&listing, viewer, add_stream);
    end_listing(&listing, viewer->dcd);
}

/* ---- Operations */

static void add_operation(struct listing *listing, const struct dcd_member *member,
                          const struct dcd_entry_fact *fact, const char *state) {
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
    dcd_json_text(row, "state", state);
    dcd_json_seconds_if(row, "waited_seconds", entry->posted, age(entry->posted));
    add_row(listing, row);
}

static void add_posted(struct listing *listing, const struct dcd_channel *channel, uint32_t seat) {
    const struct dcp_board *board = &channel->engine.board;
    const struct dcd_member *member = dcd_channel_member_at(channel, seat);
    uint64_t retired = atomic_load(&board->seats[seat].retired);
    for (uint32_t i = 0; i < board->depth && !member->left && has_room(listing); i++) {
        struct dcd_entry_fact fact = {
            .key = {channel->group->epoch, channel->engine.id, retired + i}};
        if (dcp_journal_read(&board->journals[seat], retired + i, &fact.entry, fact.label) &&
            !fact.entry.ended)
            add_operation(listing, member, &fact, "posted");
    }
}

static void add_queued(struct listing *listing, const struct dcd_client *client,
                       const struct dcp_queue_copy *queue) {
    for (uint32_t i = 0; i < queue->listing.count; i++) {
        const struct dcp_item *item = &queue->items[i];
        const struct dcd_channel *channel = NULL;
        const struct dcd_member *member = dcd_item_member(client, item, &channel);
        /* The listing may be a tenth of a second old. */
        if (!member || item->state == DCP_ITEM_POSTED ||
            dcd_channel_has_posted(channel, channel->engine.placement.seat_of[item->end],
                                   item->sequence))
            continue;
        struct dcd_entry_fact fact = {.key = {member->group->epoch, item->channel, item->sequence},
                                      .entry = {.bytes = item->bytes,
                                                .stream = queue->stream,
                                                .kind = item->kind,
                                                .type = item->type}};
        dcp_text_append(fact.label, sizeof fact.label, "%s", item->label);
        add_operation(listing, member, &fact,
                      queue->listing.hold == DCP_HOLD_DEVICE ? "waiting_for_gpu" : "queued");
    }
}

void dcd_report_ops(struct dcd_document *document, const struct dcd_client *viewer) {
    struct listing listing = {document, 0};
    dcd_document_list(document, "ops");
    DCP_EACH (struct dcd_group, group, &viewer->dcd->groups) {
        if (group->ending || !dcd_client_may_see(viewer, group))
            continue;
        DCP_EACH (struct dcd_channel, channel, &group->channels)
            for (uint32_t seat = 0; seat < channel->engine.board.seat_count; seat++)
                add_posted(&listing, channel, seat);
    }
    visit_queues(&listing, viewer, add_queued);
    end_listing(&listing, viewer->dcd);
}
