/* A channel as the daemon holds it. The daemon creates the channel's board, and passes it to the
 * local ranks. */
#ifndef DCD_STATE_CHANNEL_H
#define DCD_STATE_CHANNEL_H

#include "daemon/state/daemon.h"
#include "proto/engine/channel.h"

struct dcd_group;
struct dcd_member;

struct dcd_channel {
    struct dcp_list link; /* in its group */
    struct dcd_index_node by_id;
    /* The chains of dcd_channel_after: a pair is in one for each end, and any other in the first.
     */
    struct dcd_channel *next_of_end[2];
    struct dcp_list in_working; /* of its group, while it has work */
    unsigned work;
    struct dcp_channel engine;
    struct dcd_group *group;
    int fd; /* the board's memfd; -1 for a pair of protocol 2, which lies in a segment */

    /* Private to modules of exec/, which the attach_channel hook sets up. */
    struct dcd_op_queue *op_queue;
    struct dcd_poll_entry *poll_entry;
    struct dcd_scratch *scratch; /* its own, or the mailbox's */
    struct dcd_relay *relay;     /* NULL unless it has a ring, and an end on another node */
};

/* Finds a channel that has operations, or makes it. */
dc_status dcd_channel_get(struct dcd_group *group, uint64_t id, struct dcd_channel **result,
                          struct dcp_error *error);
struct dcd_channel *dcd_channel_find(const struct dcd *dcd, uint64_t epoch, uint64_t id);

/* For mailbox.c. Makes a channel that dcd_channel_find does not know. */
dc_status dcd_channel_create(struct dcd_group *group, uint64_t id, struct dcd_channel **result,
                             struct dcp_error *error);

/* For its group, when that is freed. */
void dcd_channel_free(struct dcd_channel *channel);

/* Around whatever may touch its memory later: an operation, a transfer, or a worker's job. */
void dcd_channel_begin_work(struct dcd_channel *channel);
void dcd_channel_end_work(struct dcd_channel *channel);

/* Goes through the channels that a member has a part in, from NULL to NULL. */
struct dcd_channel *dcd_channel_after(const struct dcd_member *member,
                                      const struct dcd_channel *channel);

/* `local_rank` counts the local ranks of the channel, which for a pair are not the group's. */
struct dcd_member *dcd_channel_member_at(const struct dcd_channel *channel, uint32_t local_rank);

/* How many flight recorders its board has. */
static inline uint32_t dcd_channel_recorders(const struct dcd_channel *channel) {
    return channel->engine.board.recorders ? channel->engine.board.local_ranks : 0;
}

/* Whether a local rank has posted the operation, now or before its slot was used again. */
static inline bool dcd_channel_has_posted(const struct dcd_channel *channel, uint32_t local_rank,
                                          uint64_t sequence) {
    return dcp_board_has_arrived(&channel->engine.board, local_rank, sequence);
}

/* For a board with flight recorders. Bit i says that the rank has posted operation `retired` + i.
 */
uint64_t dcd_channel_posted_ahead(const struct dcd_channel *channel, uint32_t local_rank,
                                  uint64_t retired);

/* Whether the member has begun an operation there that it has not finished. The mailbox answers for
 * all pairs of protocol 2. */
bool dcd_channel_is_left_unfinished(const struct dcd_channel *channel,
                                    const struct dcd_member *member);

/* Describes an operation from whichever local rank has posted it. Returns the key by which the
 * ranks know it: for a pair's transfer, that of its message. */
struct dcp_key dcd_channel_describe(const struct dcd_channel *channel, uint64_t sequence,
                                    char what[DCP_WHAT_SIZE]);

/* Fails the group, naming the operation. */
void dcd_channel_fail(struct dcd_channel *channel, uint64_t sequence,
                      const struct dcp_error *cause);

#endif
