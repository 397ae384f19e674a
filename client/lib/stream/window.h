/* Staging in bounded memory. Each block of a large operation passes through a ring of two windows,
 * while the stream runs
 *
 *     in 0, in 1, gate, out 0, in 2, gate, out 1, ... in n - 1, gate, out n - 2, out n - 1
 *
 * A gate opens when the rounds have got through the window that goes out behind it, and the daemon
 * works on the other one meanwhile. To its peers it is one operation, whatever their memory. */
#ifndef DCC_WINDOW_H
#define DCC_WINDOW_H

#include "client/lib/stream/stage.h"

/* What the submitter keeps of the task, which may end before all its copies are enqueued. */
struct dcc_rings {
    struct dcc_ring *rings; /* NULL: the batch is not windowed. Free it with free() */
    uint32_t count;
    uint64_t windows;
    uint64_t block_bytes, window_bytes;
};

/* If the batch needs windows and allows them, points it at rings and enqueues what precedes the
 * first gate. Needs the stream's push lock. */
dc_status dcc_windows_open(dc_stream *stream, struct dcc_batch *batch, struct dcc_rings *rings,
                           struct dcp_error *error);

static inline uint64_t dcc_windows_gates(const struct dcc_rings *rings) {
    return rings->windows - 1;
}

/* Enqueues what follows a gate, counted from 0. */
dc_status dcc_windows_shift(dc_stream *stream, const struct dcc_rings *rings, uint64_t gate,
                            struct dcp_error *error);

/* For whoever drives the batch, once its gate is reached: lets the rounds begin that have their
 * data, and goes on to the next gate when they are through. True if anything moved. */
bool dcc_windows_advance(dc_stream *stream, struct dcc_batch *batch);

#endif
