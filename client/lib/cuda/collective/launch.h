/* Launching the collective kernel. As in device.h, every call is thread-safe. */
#ifndef DCC_COLLECTIVE_LAUNCH_H
#define DCC_COLLECTIVE_LAUNCH_H

#include "client/lib/cuda/collective/order.h"
#include "client/lib/cuda/device.h"
#include "proto/base/util.h"

/* A launch, while its orders are being written. */
struct dcc_draft {
    unsigned orders, words, threads;
    struct dcc_launch launch;
};

static inline unsigned dcc_order_size(unsigned legs, bool is_routed) {
    return (unsigned)(sizeof(struct dcc_order) + legs * sizeof(struct dcc_leg) +
                      (is_routed ? sizeof(struct dcc_routing) : 0));
}

static inline struct dcc_leg *dcc_order_legs(struct dcc_order *order) {
    return (struct dcc_leg *)(order + 1);
}

/* Write an order here, and then add it, with the threads that each of its blocks needs. */
static inline struct dcc_order *dcc_draft_next(struct dcc_draft *draft) {
    return (struct dcc_order *)(draft->launch.words + draft->words);
}

static inline void dcc_draft_add(struct dcc_draft *draft, unsigned threads) {
    const struct dcc_order *order = dcc_draft_next(draft);
    struct dcc_launch_head *head = &draft->launch.head;
    unsigned index = draft->orders++;
    head->words[index] = (uint16_t)draft->words;
    head->ends[index] = (uint16_t)((index ? head->ends[index - 1] : 0) + order->blocks);
    draft->words += dcc_order_size(order->legs, order->flags & (DCC_DISPATCHES | DCC_COMBINES)) /
                    sizeof(uint64_t);
    draft->threads = (unsigned)dcp_max(draft->threads, threads);
}

/* The only call that may block behind a kernel or a gate, so it belongs where a context opens. */
dc_status dcc_collective_load(struct dcc_device *device, struct dcp_error *error);
unsigned dcc_device_multiprocessors(const struct dcc_device *device);

dc_status dcc_collective_launch(struct dcc_device_stream *stream, struct dcc_draft *draft,
                                struct dcp_error *error);

#endif
