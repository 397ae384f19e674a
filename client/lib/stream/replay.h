/* Batches that were captured into a CUDA graph. Each has a gate of its own, and the progress thread
 * runs it again whenever a launch of the graph gets there.
 *
 * Launches are not calls, so they have no place in a channel's call order. The nth capture on a
 * channel gets a channel of its own instead, on which operations are numbered by launch and then by
 * capture order. */
#ifndef DCC_REPLAY_H
#define DCC_REPLAY_H

#include "client/lib/stream/stream.h"

/* Takes the batch, and puts it into the graph that `stream` is capturing. */
dc_status dcc_replay_capture(dc_stream *stream, struct dcc_batch *batch, uint64_t capture);

/* For the progress thread, without the context's lock. True if anything moved. */
bool dcc_replays_advance(dc_context *context, struct dcc_turn *turn);

/* Waits for the launches so far. Later launches pass their gates. */
void dcc_replays_leave(dc_group *group);
void dcc_replays_close(dc_context *context);

#endif
