/* Which receive gets which message. As in MPI, a receiver has queues of posted receives and of
 * unexpected messages. Each message goes to the earliest receive that names its tag and its source,
 * or any source. The mailbox's lock guards all of this. */
#ifndef DCC_MATCHING_H
#define DCC_MATCHING_H

#include "proto/base/list.h"
#include "proto/shm/ring.h"

#include <stdbool.h>

/* The receives and the messages that can match each other. At most one of the two has any. */
struct dcc_queue {
    uint32_t source, tag, place;
    uint32_t waiting; /* the length of `receives` */
    struct dcp_list receives, unexpected;
    struct dcp_list overtaken; /* messages that are only known to exist, matched or not */
    uint64_t messages;         /* that it has had */
    bool uncounted;            /* its receives no longer get the numbers that they expected */
};

/* What a receiver keeps for one sender. */
struct dcc_source {
    struct dcc_queue untagged;
    struct dcp_list unexpected; /* with any tag, the oldest first */
    uint64_t unexpected_bytes;
};

/* A message that has left its ring. */
struct dcc_arrival {
    struct dcp_list link, any_link, source_link; /* while it is unexpected */
    struct dcp_list overtaken_link;              /* until its envelope has come */
    struct dcc_source *source;
    struct dcc_receive *receive;
    struct dcp_envelope envelope; /* at first only its tag and place, and its number if untagged */
    char *data;
};

struct dcc_receive {
    struct dcp_list link;
    struct dcc_queue *queue;     /* until it is matched or withdrawn */
    struct dcc_arrival *arrival; /* once it is matched */
    uint64_t order;              /* among the rank's receives */
    uint64_t number;             /* that it expects its message to have */
};

struct dcc_matcher {
    struct dcc_queue untagged; /* from any source */
    void *tagged;              /* a search tree of all other queues, while they are in use */
    uint64_t receives;
};

void dcc_matcher_init(struct dcc_matcher *matcher);
void dcc_source_init(struct dcc_source *source, uint32_t rank);

/* Frees the unexpected messages. No receive may be left. Free the matcher last. */
void dcc_source_free(struct dcc_source *source);
void dcc_matcher_free(struct dcc_matcher *matcher);

/* Gives the receive its `arrival`, or else queues it. A NULL source is any. False if there is no
 * memory. */
bool dcc_matcher_post(struct dcc_matcher *matcher, struct dcc_receive *receive,
                      struct dcc_source *source, uint32_t tag, uint32_t place);

/* Takes a receive off its queue, or frees its message. */
void dcc_matcher_finish(struct dcc_matcher *matcher, struct dcc_receive *receive);

/* Takes a copy of the next message from `source`. *receive is the one that it is for, if that has
 * been posted. DC_PENDING, with no effect, if that would pass DCP_MAX_UNEXPECTED. */
dc_status dcc_matcher_arrive(struct dcc_matcher *matcher, struct dcc_source *source,
                             const struct dcp_envelope *envelope, const char *data,
                             struct dcc_receive **receive);

/* Whether a new receive would get the next message that comes with this source and tag. */
bool dcc_matcher_is_clear(const struct dcc_matcher *matcher, const struct dcc_source *source,
                          uint32_t tag);

/* The number in a receive's key: see proto/op/message_key.h. */
uint32_t dcc_receive_number(const struct dcc_matcher *matcher, const struct dcc_receive *receive);

/* For an untagged receive that names its source: how many of that source's untagged messages come
 * before its own, unless an earlier receive is cancelled. DCC_NO_ORDINAL if that is still open. */
#define DCC_NO_ORDINAL UINT64_MAX
uint64_t dcc_receive_ordinal(const struct dcc_matcher *matcher, const struct dcc_receive *receive);

static inline bool dcc_receive_has_message(const struct dcc_receive *receive) {
    return receive->arrival && dcp_list_empty(&receive->arrival->overtaken_link);
}

#endif
