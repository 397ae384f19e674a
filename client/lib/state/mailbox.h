/* This rank's messages on a group of protocol 2: its pairs, and what they share. */
#ifndef DCC_MAILBOX_H
#define DCC_MAILBOX_H

#include "client/lib/state/group.h"
#include "client/lib/state/matching.h"

#define DCC_REMOTE UINT32_MAX /* in place of a local rank */

/* This rank's end of a pair, or both ends if it sends to itself. The channel is for transfers. */
struct dcc_pair {
    struct dcc_channel channel;
    struct dcp_list link; /* in the mailbox's `active`, or else it points to itself */
    uint32_t peer, peer_local_rank;
    uint32_t unfinished[2]; /* its sends, and the receives that name it */

    /* Sends, which are listed by their messages. */
    struct dcp_ring_writer writer;
    uint64_t room_until;       /* the first position that the ring was not seen to have room for */
    struct dcp_list unreached; /* by their streams, in the order of their calls */
    struct dcp_list ready;     /* for the ring, once it has room */
    uint32_t offers;           /* that have not been cleared */
    uint64_t sent[2];          /* so far: untagged, and tagged */
    uint64_t in_kernels;       /* of those, the ones that its kernels were seen to deliver */

    /* Receives. */
    struct dcp_ring_reader reader;
    struct dcc_source source;
    uint32_t wanted; /* by receives that their streams have reached */
    uint32_t posted; /* receives from dc_post, which may yet be cancelled */
    bool crowded;    /* its next envelope would pass DCP_MAX_UNEXPECTED */
    /* Matched receives that wait for a slot on the board. The first has the next transfer. */
    struct dcp_list turns;
};

/* A send that waits to be cleared, or else a link in the list of free entries. */
struct dcc_offer {
    struct dcc_task *task;
    uint32_t next_free;
};

struct dcc_mailbox {
    /* The lock of its first endpoint is the mailbox's. That guards the pairs and what follows here,
     * and lasts as long as any request refers to the group. */
    struct dcc_channel channel;
    struct dcc_channel anywhere; /* stands for the pair of a receive from any source; no board */
    struct dcc_matcher matcher;
    struct dcp_list active; /* pairs on which something waits */
    struct dcp_list parked; /* messages whose tasks are not being polled */
    struct dcc_pair **sources;
    uint32_t source_count, next_source; /* receives from any source look at them in turns */
    uint32_t wanted;                    /* by such receives that their streams have reached */
    uint32_t departed;                  /* the directory's count, when the parked were last woken */
    struct dcc_offer *offers;           /* offer n is entry n - 1 */
    uint32_t offer_capacity, free_offer;
    uint32_t spare_cells;
    const struct dcc_endpoint *refused; /* where the daemon waits to hear of a correction */
    struct dcp_error departure;         /* the latest that the daemon was asked about */

    /* Opening takes requests to the daemon, so it has a lock of its own, which comes first. */
    pthread_mutex_t open_lock;
    atomic_uint known_sources;       /* the inbox's count, when `sources` last had them all */
    struct dcc_pair *_Atomic *pairs; /* for each peer: to it, and from it; then for uploads */
    struct dcc_segment *segments;
};

/* These open what they are asked for on first use. */
dc_status dcc_mailbox_get(dc_group *group, struct dcc_mailbox **mailbox, struct dcp_error *error);
dc_status dcc_pair_get(struct dcc_mailbox *mailbox, uint64_t id, struct dcc_pair **pair,
                       struct dcp_error *error);

/* Opens the pairs that other ranks have started, for receives from any source. */
dc_status dcc_mailbox_find_sources(struct dcc_mailbox *mailbox, struct dcp_error *error);

/* Says how a rank has left. Takes the lock, and may ask the daemon. */
void dcc_mailbox_explain_departure(struct dcc_mailbox *mailbox, uint32_t rank,
                                   struct dcp_error *error);

/* Frees all but the mailbox itself, once no task is left. */
void dcc_mailbox_close(struct dcc_mailbox *mailbox);

static inline struct dcc_endpoint *dcc_mailbox_endpoint(struct dcc_mailbox *mailbox) {
    return mailbox->channel.endpoints;
}

static inline void dcc_mailbox_lock(struct dcc_mailbox *mailbox) {
    dcc_endpoint_lock(dcc_mailbox_endpoint(mailbox));
}

static inline void dcc_mailbox_unlock(struct dcc_mailbox *mailbox) {
    dcc_endpoint_unlock(dcc_mailbox_endpoint(mailbox));
}

static inline struct dcp_inbox *dcc_mailbox_inbox(struct dcc_mailbox *mailbox) {
    return &mailbox->channel.engine.board.directory
                ->inboxes[dcc_mailbox_endpoint(mailbox)->local_rank];
}

static inline bool dcc_mailbox_has_new_sources(struct dcc_mailbox *mailbox) {
    return atomic_load(&dcc_mailbox_inbox(mailbox)->sources) != mailbox->known_sources;
}

/* NULL for any other endpoint, such as that of a receive from any source. */
static inline struct dcc_pair *dcc_endpoint_pair(const struct dcc_endpoint *endpoint) {
    struct dcc_channel *channel = endpoint->channel;
    return channel->engine.board.ring ? DCP_CONTAINER(channel, struct dcc_pair, channel) : NULL;
}

#endif
