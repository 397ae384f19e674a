/* What the files of this folder share. Everything here needs the double's lock, unless it says
 * otherwise. */
#ifndef CUDA_DOUBLE_STREAM_INTERNAL_H
#define CUDA_DOUBLE_STREAM_INTERNAL_H

#include "tests/cuda/double/stream/stream.h"

/* A place in a stream: after its first `commands`. Streams last as long as their context. */
struct point {
    CUstream stream;
    uint64_t commands;
};

/* What a command does to the hardware queue that it is in. */
enum command_kind {
    COMMAND_WORK,    /* such as a copy, which leaves the queue as it starts */
    COMMAND_KERNEL,  /* likewise, but some calls wait for it */
    COMMAND_CLEANUP, /* likewise, but it is the driver's own, and runs even after a fault */
    COMMAND_STALL,   /* stays at the queue's head until it has run */
    COMMAND_WAIT,    /* a stall for a value in memory, which some calls wait for */
};

struct order {
    enum command_kind kind;
    command_run *run; /* or NULL */
    const void *argument;
    size_t size;
};

struct CUstream_st {
    struct dcp_list link;
    CUcontext context;
    struct queue *queue;
    bool blocking, destroyed, started;
    bool faulted;            /* one of its own commands failed, or was dropped after a fault */
    struct capture *capture; /* that it takes part in */
    unsigned branch;         /* of that capture's graph */
    pthread_t thread, user;  /* the user of a per-thread stream */
    pthread_cond_t filled;
    struct dcp_list commands;
    uint64_t enqueued, completed, random;
};

/* ---- queue.c */

CUstream stream_create(CUcontext context, bool blocking);
void stream_retire(CUstream stream);
void stream_await_room(CUstream stream);
void stream_append(CUstream stream, struct order order);
void stream_follow(CUstream stream, struct point point);

static inline struct point stream_end(CUstream stream) {
    return (struct point){stream, stream->enqueued};
}

static inline bool point_is_passed(struct point point) {
    return !point.stream || point.stream->completed >= point.commands;
}

void point_await(struct point point);

/* ---- stream.c */

/* Turns a handle into a stream of the current context. */
CUresult stream_resolve(CUstream *stream);

/* Readies a resolved stream for a command that runs, which a captured stream cannot have. */
CUresult stream_prepare(CUstream stream);

/* Ends a call that has enqueued work. */
CUresult stream_launched(CUstream stream);

/* As double_enqueue, and likewise takes the lock itself. */
CUresult stream_enqueue(CUstream stream, struct order order);

/* ---- capture.c */

#define NO_NODE SIZE_MAX

/* A place in a capture: after a node of its graph. */
struct captured_point {
    uint64_t capture; /* its id; 0: none */
    size_t node;
};

/* Invalidates the capture, and returns `result`. */
CUresult capture_spoil(struct capture *capture, CUresult result);

/* The capture of a stream that the context's legacy stream would have to wait for, or NULL. */
struct capture *capture_of_blocking_stream(CUcontext context);

CUresult capture_add(CUstream stream, struct order order);
CUresult capture_mark(CUstream stream, struct captured_point *point);
CUresult capture_follow(CUstream stream, struct captured_point point);
CUresult capture_record(CUstream stream, CUevent event);

/* For a call that waits for a place in a capture, or for the whole context. */
CUresult capture_refuse_point(struct captured_point point);
CUresult capture_refuse_context(CUcontext context);

/* ---- graph.c */

/* A node follows the previous one of its branch, and `after`, unless that is NO_NODE. Each launch
 * records `event` behind it, unless that is NULL. Returns the node's index. */
size_t graph_add(CUgraph graph, unsigned branch, size_t after, struct order order, CUevent event);
CUgraph graph_create(void);

/* Whether the last node of branch 0 follows all the work. */
bool graph_is_joined(CUgraph graph);
void graph_release(CUgraph graph);

/* ---- event.c */

void event_set(CUevent event, struct point point);

#endif
