#include "daemon/state/channel.h"

#include "daemon/base/dispose.h"
#include "daemon/state/hooks.h"
#include "daemon/state/mailbox.h"
#include "daemon/state/quota.h"
#include "proto/wire/shared.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct dcd_channel *find_in(const struct dcd_group *group, uint64_t id) {
    return DCD_LOOK_UP(&group->channels_by_id, id, struct dcd_channel, by_id);
}

struct dcd_channel *dcd_channel_find(const struct dcd *dcd, uint64_t epoch, uint64_t id) {
    const struct dcd_group *group = dcd_group_find(dcd, epoch);
    return group ? find_in(group, id) : NULL;
}

static void chain(struct dcd_channel *channel, uint32_t end, struct dcd_channel **first) {
    channel->next_of_end[end] = *first;
    *first = channel;
}

static void chain_to_members(struct dcd_channel *channel) {
    struct dcd_group *group = channel->group;
    const struct dcp_placement *placement = &group->roster.placement;
    uint64_t id = channel->engine.id;
    if (!DCP_IS_PAIR(id)) {
        chain(channel, 0, &group->shared_channels);
        return;
    }
    uint32_t ends = DCP_PAIR_END(id, 0) == DCP_PAIR_END(id, 1) ? 1 : 2;
    for (uint32_t end = 0; end < ends; end++)
        if (dcp_is_local(placement, DCP_PAIR_END(id, end)))
            chain(channel, end,
                  &group->members[placement->local_rank_of[DCP_PAIR_END(id, end)]].pairs);
}

struct dcd_channel *dcd_channel_after(const struct dcd_member *member,
                                      const struct dcd_channel *channel) {
    if (!channel)
        return member->group->shared_channels;
    if (DCP_IS_PAIR(channel->engine.id))
        return channel->next_of_end[DCP_PAIR_END(channel->engine.id, 0) != member->rank];
    return channel->next_of_end[0] ? channel->next_of_end[0] : member->pairs;
}

void dcd_channel_begin_work(struct dcd_channel *channel) {
    if (!channel->work++)
        dcp_list_append(&channel->group->working, &channel->in_working);
}

void dcd_channel_end_work(struct dcd_channel *channel) {
    assert(channel->work > 0);
    if (--channel->work)
        return;
    dcp_list_remove(&channel->in_working);
    dcd_group_end_if_done(channel->group);
}

struct dcd_member *dcd_channel_member_at(const struct dcd_channel *channel, uint32_t local_rank) {
    const struct dcp_channel *engine = &channel->engine;
    uint32_t rank = dcp_channel_member(engine, dcp_rank_at(&engine->placement, local_rank));
    return &channel->group->members[channel->group->roster.placement.local_rank_of[rank]];
}

static dc_status map_arena(struct dcp_channel *engine, void *op, uint32_t local_rank, uint64_t id,
                           struct dcp_mapping *mapping, struct dcp_error *error) {
    const struct dcd *dcd = DCP_CONTAINER(engine, struct dcd_channel, engine)->group->dcd;
    return dcd->hooks->map_arena(op, local_rank, id, mapping, error);
}

static void wake_rank(struct dcp_channel *engine, uint32_t local_rank) {
    const struct dcd_member *member =
        dcd_channel_member_at(DCP_CONTAINER(engine, struct dcd_channel, engine), local_rank);
    if (member->client)
        dcd_client_ring(member->client);
}

static dc_status map_board(struct dcd_channel *channel, struct dcp_error *error) {
    struct dcp_board *board = &channel->engine.board;
    char *base = NULL;
    if (channel->group->roster.version > 1)
        dcp_board_fit(board, dcp_shared_budget(channel->group->address_space));
    DCP_TRY(dcp_shared_create("dc-board", board->size, &channel->fd, error));
    dc_status status = dcp_shared_map(channel->fd, board->size, &base, error);
    if (status != DC_OK) {
        close(channel->fd);
        return status;
    }
    dcp_board_attach(board, channel->engine.placement.ranks, base);
    for (uint32_t local_rank = 0; local_rank < board->local_ranks; local_rank++) {
        const struct dcd_client *client = dcd_channel_member_at(channel, local_rank)->client;
        board->cursors[local_rank].doorbell = client ? client->doorbell_arena : 0;
    }
    dcp_channel_mark_asleep(&channel->engine, board->local_ranks);
    return DC_OK;
}

static dc_status make_board(struct dcd_channel *channel, const struct dcd_pair *pair,
                            struct dcp_error *error) {
    struct dcd_group *group = channel->group;
    if (pair) {
        channel->fd = -1;
        dcp_channel_attach_pair(&channel->engine, pair->memory.ring,
                                &dcd_mailbox_channel(group)->engine);
        return DC_OK;
    }
    DCP_TRY(dcd_quota_take(group->dcd, group->uid, DCD_BOARDS, 1, error));
    dc_status status = map_board(channel, error);
    if (status != DC_OK)
        dcd_quota_give(group->dcd, group->uid, DCD_BOARDS, 1);
    return status;
}

static void free_board(struct dcd_channel *channel) {
    const struct dcp_board *board = &channel->engine.board;
    if (board->ring)
        return;
    dcd_quota_give(channel->group->dcd, channel->group->uid, DCD_BOARDS, 1);
    dcd_dispose(channel->group->dcd->loop, channel->fd, board->header, board->size);
}

static dc_status init_channel(struct dcd_channel *channel, uint64_t id, struct dcp_error *error) {
    static const struct dcp_channel_ops ops = {map_arena, wake_rank};
    struct dcd_group *group = channel->group;
    const struct dcd_pair *pair = NULL;
    if (DCP_IS_PAIR(id) && dcp_roster_has_mailbox(&group->roster))
        DCP_TRY(dcd_pair_get(group, id, &pair, error));
    DCP_TRY(dcp_channel_init(&channel->engine, id, &group->roster, &ops, error));
    channel->engine.own_cache.release = dcd_dispose_memory;
    dc_status status = make_board(channel, pair, error);
    if (status == DC_OK && (status = group->dcd->hooks->attach_channel(channel, error)) != DC_OK)
        free_board(channel);
    if (status != DC_OK)
        dcp_channel_free(&channel->engine);
    return status;
}

dc_status dcd_channel_create(struct dcd_group *group, uint64_t id, struct dcd_channel **result,
                             struct dcp_error *error) {
    assert(!dcd_group_has_ended(group));
    struct dcd_channel *channel = calloc(1, sizeof *channel);
    if (!channel)
        return dcp_fail_memory(error);
    channel->group = group;
    dc_status status = init_channel(channel, id, error);
    if (status != DC_OK) {
        free(channel);
        return status;
    }
    dcp_list_append(&group->channels, &channel->link);
    chain_to_members(channel);
    group->recorders += dcd_channel_recorders(channel);
    *result = channel;
    return DC_OK;
}

static bool is_valid_id(const struct dcd_group *group, uint64_t id) {
    uint32_t from = DCP_PAIR_END(id, 0), to = DCP_PAIR_END(id, 1);
    id &= ~DCP_CAPTURED(0, DCP_MAX_CAPTURES);
    return id == DCP_COLLECTIVES ||
           (id == DCP_PAIR(from, to) && from < group->join.ranks && to < group->join.ranks);
}

dc_status dcd_channel_get(struct dcd_group *group, uint64_t id, struct dcd_channel **result,
                          struct dcp_error *error) {
    *result = find_in(group, id);
    if (*result)
        return DC_OK;
    if (!is_valid_id(group, id))
        return dcp_fail(error, DC_ERR_INVALID, "the group has no channel %#" PRIx64, id);
    DCP_TRY(dcd_channel_create(group, id, result, error));
    dcd_index_add(&group->channels_by_id, &(*result)->by_id, id);
    return DC_OK;
}

void dcd_channel_free(struct dcd_channel *channel) {
    assert(!channel->work);
    channel->group->dcd->hooks->detach_channel(channel);
    free_board(channel);
    dcp_channel_free(&channel->engine);
    dcp_list_remove(&channel->link);
    free(channel);
}

/* Reading a slot that has never been used would allocate its page. So after the first operation
 * that is not posted, only those are looked for that the flight recorder knows of. */
uint64_t dcd_channel_posted_ahead(const struct dcd_channel *channel, uint32_t local_rank,
                                  uint64_t retired) {
    const struct dcp_board *board = &channel->engine.board;
    uint64_t ahead = 0;
    bool gap = false;
    for (uint32_t i = 0; i < board->depth; i++) {
        bool posted = (!gap || dcp_recorder_find(&board->recorders[local_rank], retired + i)) &&
                      dcd_channel_has_posted(channel, local_rank, retired + i);
        ahead |= (uint64_t)posted << i;
        gap |= !posted;
    }
    return ahead;
}

bool dcd_channel_is_left_unfinished(const struct dcd_channel *channel,
                                    const struct dcd_member *member) {
    const struct dcp_board *board = &channel->engine.board;
    if (board->directory)
        return atomic_load(&board->directory->inboxes[member - member->group->members].transfers);
    for (uint32_t local_rank = 0; !board->ring && local_rank < board->local_ranks; local_rank++)
        if (dcd_channel_member_at(channel, local_rank) == member)
            return dcd_channel_posted_ahead(channel, local_rank,
                                            atomic_load(&board->cursors[local_rank].retired));
    return false;
}

struct dcp_key dcd_channel_describe(const struct dcd_channel *channel, uint64_t sequence,
                                    char what[DCP_WHAT_SIZE]) {
    const struct dcp_board *board = &channel->engine.board;
    struct dcp_key key = {channel->engine.id, sequence};
    struct dcp_record record = {0};
    for (uint32_t local_rank = 0; local_rank < board->local_ranks && !record.label[0];
         local_rank++) {
        const struct dcp_slot_body *body = dcp_board_body(board, local_rank, sequence);
        if ((dcp_board_slot(board, local_rank, sequence)->stamp & ~DCP_IN_KERNEL) != sequence + 1)
            continue;
        memcpy(&record, body->record, sizeof record);
        if (board->ring)
            key = body->message;
    }
    dcp_channel_describe(key.channel, key.sequence, record.signature.kind, record.label, what,
                         DCP_WHAT_SIZE);
    return key;
}

void dcd_channel_fail(struct dcd_channel *channel, uint64_t sequence,
                      const struct dcp_error *cause) {
    char what[DCP_WHAT_SIZE];
    struct dcp_key key = dcd_channel_describe(channel, sequence, what);
    dcd_group_fail_operation(channel->group, key, what, cause);
}
