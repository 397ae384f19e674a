/* What the library needs from a CUDA device. Thread-safe. Every call works in the device's primary
 * context, and leaves the calling thread's current context as it found it. */
#ifndef DCC_DEVICE_H
#define DCC_DEVICE_H

#include "proto/wire/connection.h"

struct dcc_device;
struct dcc_device_stream;
struct dcc_device_event;

/* Loads the driver, and has the daemon open the same device. */
dc_status dcc_device_open(struct dcp_connection *daemon, int ordinal, struct dcc_device **device,
                          struct dcp_error *error);
void dcc_device_close(struct dcc_device *device);

/* Waits for every stream of the process on the device. */
void dcc_device_synchronize(struct dcc_device *device);

/* ---- Memory */

/* DC_STAGING_BYTES: an operation that would stage more goes through windows, if it can. */
uint64_t dcc_device_staging_limit(const struct dcc_device *device);

/* An arena for dc_alloc of at least `size` bytes, already known to the daemon. */
dc_status dcc_device_arena_create(struct dcc_device *device, uint64_t size, char **base,
                                  struct dcp_arena_info *info, struct dcp_error *error);
void dcc_device_arena_destroy(struct dcc_device *device, char *base,
                              const struct dcp_arena_info *info);

/* How the daemon reaches a range that did not come from dc_alloc. */
struct dcc_device_view {
    uint64_t arena; /* 0: the daemon has not mapped it, and there is nothing to release */
    bool staged;    /* device memory that it cannot map; with neither, host memory */
    uint64_t offset;
    int32_t device;
    void *handle;
};

/* Refuses a range that leaves its allocation. The view holds until it is released, which the
 * progress thread does, so releasing makes no driver call that can block. */
dc_status dcc_device_view(struct dcc_device *device, char *start, uint64_t size,
                          struct dcc_device_view *view, struct dcp_error *error);
void dcc_device_view_release(struct dcc_device *device, struct dcc_device_view *view);

/* ---- Streams */

dc_status dcc_device_stream_create(struct dcc_device *device, int priority,
                                   struct dcc_device_stream **stream, struct dcp_error *error);

/* NULL adopts the legacy default stream. */
dc_status dcc_device_stream_adopt(struct dcc_device *device, void *native,
                                  struct dcc_device_stream **stream, struct dcp_error *error);

/* All its gates have been opened. */
void dcc_device_stream_destroy(struct dcc_device_stream *stream);
void *dcc_device_stream_native(const struct dcc_device_stream *stream);

/* The hand-off. The stream writes *ready* when it reaches the gate and, if the gate `holds`, waits
 * for *done*. Calls for one stream do not overlap, and gates are opened in order. */
dc_status dcc_gate_enqueue(struct dcc_device_stream *stream, bool holds, uint32_t *gate,
                           struct dcp_error *error);

/* A load and a store on pinned memory: no driver call. */
bool dcc_gate_reached(const struct dcc_device_stream *stream, uint32_t gate);
void dcc_gate_open(struct dcc_device_stream *stream, uint32_t gate);

/* The id of the capture that the stream is in, or 0. */
dc_status dcc_device_stream_capture(struct dcc_device_stream *stream, uint64_t *capture,
                                    struct dcp_error *error);

/* Another handle on a stream that is being captured. It takes one gate, DCC_GRAPH_GATE, which every
 * launch of the graph reaches anew. Destroying this handle makes no driver call. */
#define DCC_GRAPH_GATE 1
dc_status dcc_device_stream_for_graph(struct dcc_device_stream *stream,
                                      struct dcc_device_stream **captured, struct dcp_error *error);

/* Whether the graph and all its instances are destroyed, and their launches have ended. */
bool dcc_device_graph_is_gone(const struct dcc_device_stream *captured);

/* DC_OK unless the context has a sticky error, so that its gates will never be reached. */
dc_status dcc_device_stream_check(struct dcc_device_stream *stream, struct dcp_error *error);

/* Pinned host memory for small arrays that are read or written in stream order. Giving it back
 * makes no driver call that can block. */
dc_status dcc_device_pinned_take(struct dcc_device *device, size_t size, void **memory,
                                 struct dcp_error *error);
void dcc_device_pinned_give(struct dcc_device *device, void *memory);

/* Enqueues a copy between any two kinds of memory. */
dc_status dcc_device_copy(struct dcc_device_stream *stream, void *to, const void *from, size_t size,
                          struct dcp_error *error);

struct dcc_rows {
    char *to;
    const char *from;
    size_t width, height;
    size_t to_pitch, from_pitch; /* from one row to the next */
};

dc_status dcc_device_copy_rows(struct dcc_device_stream *stream, struct dcc_rows rows,
                               struct dcp_error *error);

/* ---- Events, for order between streams */

dc_status dcc_device_event_create(struct dcc_device *device, struct dcc_device_event **event,
                                  struct dcp_error *error);
void dcc_device_event_destroy(struct dcc_device_event *event);
dc_status dcc_device_event_record(struct dcc_device_event *event, struct dcc_device_stream *stream,
                                  struct dcp_error *error);
dc_status dcc_device_stream_wait(struct dcc_device_stream *stream, struct dcc_device_event *event,
                                 struct dcp_error *error);

#endif
