/* What the collective kernels of a context share, whatever their groups. See docs/kernels.md. */
#ifndef DCC_KERNELS_H
#define DCC_KERNELS_H

#include "client/lib/cuda/collective/launch.h"
#include "client/lib/state/context.h"

#define DCC_DESKS 32768

/* Device memory that starts as zeros. */
struct dcc_furniture {
    struct dcc_seating seating;
    struct dcc_desk desks[DCC_DESKS];
};

/* See stream/service.c. */
struct dcc_workshop {
    struct dcc_allocation *errands, *bays;
    struct dcp_short_table *tables; /* pinned: the kernel's copy for each bay */
};

/* Each trial has a stream to itself, since ranks may form their groups in different orders. */
struct dcc_trial_stream {
    struct dcp_list link;
    struct dcc_device_stream *stream;
};

struct dcc_kernels {
    unsigned most_blocks;            /* DC_DEVICE_BLOCKS */
    uint64_t copy_bytes;             /* DC_DEVICE_COPY_BYTES */
    _Atomic uint64_t handed_over_at; /* on dcp_now(): the latest operation that a kernel was */
    _Atomic int64_t clock_offset;    /* the host's clock less the GPU's, or a little more */
    _Atomic uint64_t clock_set_at;

    struct dcc_allocation *_Atomic seats;
    atomic_bool is_making_seats, has_tried_seats;
    atomic_bool has_waited_in_vain[2]; /* for the seats: outside a capture, and in one */

    pthread_mutex_t setup_lock; /* for making these; held across driver calls */
    struct dcc_furniture *furniture;
    struct dcc_gates furniture_zeroed;
    struct dcc_workshop workshop;

    pthread_mutex_t lock; /* guards the rest */
    pthread_t seat_maker;
    bool has_seat_maker;
    struct dcp_list spare_streams, abandoned_trials;
    uint32_t desks_used, free_desk;
    struct {
        uint64_t launches; /* that the desk had counted when it was last given back */
        uint32_t next_free;
    } desks[DCC_DESKS + 1]; /* from 1 */
};

/* Sets context->collectives, if the context wishes for kernels of its own. */
dc_status dcc_kernels_open(dc_context *context, struct dcp_error *error);
void dcc_kernels_close(dc_context *context);

/* Has `seats` allocated in the background, unless that is done or under way. */
void dcc_kernels_order_seats(dc_context *context);

/* ---- For a trial. All but giving a stream back may block behind a kernel or a gate. */

/* The context has made the first ones as it opened. Give it back once its work has ended. */
dc_status dcc_trial_stream_take(dc_context *context, struct dcc_trial_stream **stream,
                                struct dcp_error *error);
void dcc_trial_stream_give(struct dcc_kernels *kernels, struct dcc_trial_stream *stream);

/* Has the GPU fill memory with zeros. That is done once gate 0 of `done` has been reached. */
dc_status dcc_kernels_zero(struct dcc_device_stream *stream, const struct dcc_allocation *memory,
                           struct dcc_gates *done, struct dcp_error *error);

/* The first call makes the furniture, which is ready once `furniture_zeroed` says so. */
dc_status dcc_kernels_furnish(dc_context *context, struct dcc_device_stream *stream,
                              struct dcp_error *error);

/* Says where the context's workshop is, which the first call makes. */
dc_status dcc_kernels_workshop(dc_context *context, struct dcp_workshop *where,
                               struct dcp_error *error);

/* ---- For a launch */

/* For one that has no orders yet. */
void dcc_draft_begin(struct dcc_draft *draft, const struct dcc_kernels *kernels);

/* A desk's number, or 0 if none is left. Give it back once its kernel has ended for good. */
uint32_t dcc_desk_take(struct dcc_kernels *kernels);
void dcc_desk_give(struct dcc_kernels *kernels, uint32_t desk, uint64_t launches);

/* Turns a time that a kernel has reported into one of the host's, which is not after `now`. */
uint64_t dcc_kernels_host_time(struct dcc_kernels *kernels, uint64_t reported, uint64_t now);

#endif
