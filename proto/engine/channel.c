#include "proto/engine/channel.h"

#include "proto/base/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

void dcp_roster_name(struct dcp_roster *roster, const char *job, const char *name) {
    snprintf(roster->title, sizeof roster->title, "group \"%.80s\" of job \"%.80s\"", name, job);
    dcp_text_sanitize(roster->title, sizeof roster->title);
}

dc_status dcp_channel_init(struct dcp_channel *channel, uint64_t id,
                           const struct dcp_roster *roster, const struct dcp_channel_ops *ops,
                           struct dcp_error *error) {
    const struct dcp_placement *group = &roster->placement;
    *channel =
        (struct dcp_channel){.id = id,
                             .roster = roster,
                             .ops = ops,
                             .placement = *group,
                             .cache = &channel->own_cache,
                             .own_cache = {.release = free, .lock = PTHREAD_MUTEX_INITIALIZER}};
    if (DCP_IS_PAIR(id)) {
        uint32_t hosts[] = {group->node_of[DCP_PAIR_END(id, 0)],
                            group->node_of[DCP_PAIR_END(id, 1)]};
        DCP_TRY(dcp_placement_init(&channel->placement, hosts, 2, group->node, error));
    }
    dcp_board_measure(&channel->board, roster->version, id, &channel->placement);
    return DC_OK;
}

void dcp_channel_attach_pair(struct dcp_channel *pair, struct dcp_ring *ring,
                             struct dcp_channel *mailbox) {
    dcp_board_attach(&pair->board, pair->placement.ranks, ring);
    pair->board.scratch = mailbox->board.scratch;
    pair->board.scratch_round = mailbox->board.scratch_round;
    pair->cache = mailbox->cache;
    /* Whoever comes first does this, since the daemon leaves a pair alone until it has a part. */
    dcp_channel_mark_asleep(pair, pair->board.local_ranks);
}

void dcp_channel_free(struct dcp_channel *channel) {
    dcp_plan_cache_clear(&channel->own_cache);
    if (DCP_IS_PAIR(channel->id))
        dcp_placement_free(&channel->placement);
}

void dcp_slot_fill(struct dcp_slot_body *body, uint64_t sequence, const struct dcp_record *record,
                   struct dcp_location at) {
    body->record_at = at;
    /* The head of a large record is here too, for the daemon's messages. */
    memcpy(body->record, record, at.arena ? sizeof *record : dcp_record_size(record));
    dcp_slot_reset_claims(body, sequence);
}

uint64_t dcp_channel_oldest(const struct dcp_channel *channel) {
    /* On one node the ranks outlast the daemon's part, so it need not be waited for. */
    uint32_t local_ranks = channel->board.local_ranks + (channel->placement.nodes > 1);
    uint64_t oldest = UINT64_MAX;
    for (uint32_t local_rank = 0; local_rank < local_ranks; local_rank++)
        oldest = dcp_min(oldest, atomic_load(&channel->board.cursors[local_rank].retired));
    return oldest;
}

void dcp_channel_mark_asleep(struct dcp_channel *channel, uint32_t local_rank) {
    atomic_store(&channel->board.cursors[local_rank].asleep, 1);
    if (local_rank < channel->board.local_ranks)
        atomic_store(&channel->board.header->sleepers, 1);
    atomic_thread_fence(memory_order_seq_cst);
}

void dcp_channel_wake_ranks(struct dcp_channel *channel) {
    const struct dcp_board *board = &channel->board;
    if (!atomic_exchange(&board->header->sleepers, 0))
        return;
    for (uint32_t local_rank = 0; local_rank < board->local_ranks; local_rank++)
        dcp_channel_wake_one(channel, local_rank);
}

void dcp_channel_describe(uint64_t id, uint64_t sequence, unsigned kind,
                          const char label[DCP_LABEL_SIZE], char *text, size_t size) {
    snprintf(text, size, "%s", dcp_kind_name(kind));
    if (label && label[0])
        dcp_text_append(text, size, " \"%.*s\"", DCP_LABEL_SIZE - 1, label);
    if (dcp_key_tag(id, sequence))
        dcp_text_append(text, size, " with tag %u", dcp_key_tag(id, sequence));
    if (dcp_is_any_source(id))
        dcp_text_append(text, size, " from any rank to rank %u", DCP_PAIR_END(id, 1));
    else if (DCP_IS_PAIR(id))
        dcp_text_append(text, size, " from rank %u to rank %u", DCP_PAIR_END(id, 0),
                        DCP_PAIR_END(id, 1));
    uint64_t number = dcp_key_number(id, sequence);
    if (number != DCP_NO_SEQUENCE && DCP_CAPTURE_OF(id))
        dcp_text_append(text, size, " (operation %" PRIu64 " of graph %u)", number,
                        DCP_CAPTURE_OF(id));
    else if (number != DCP_NO_SEQUENCE)
        dcp_text_append(text, size, " (operation %" PRIu64 ")", number);
    else if (DCP_CAPTURE_OF(id))
        dcp_text_append(text, size, " (in graph %u)", DCP_CAPTURE_OF(id));
    dcp_text_sanitize(text, size);
}

void dcp_roster_explain(const struct dcp_roster *roster, struct dcp_key key, const char *what,
                        struct dcp_error *error) {
    int32_t rank = error->rank;
    dcp_error_set(error, (dc_status)error->status, "%s in %s: %s", what, roster->title,
                  error->text);
    error->rank = rank;
    error->sequence = dcp_key_number(key.channel, key.sequence);
}
