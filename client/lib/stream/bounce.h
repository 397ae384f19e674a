/* Staging: device memory that the daemon cannot map takes part through a copy in a staging area.
 * The stream itself makes the copies, in a kernel between gates:
 *
 *     gate, pack, gate, unpack, pack, gate, ... gate, unpack
 *
 * Opening a gate is a step, and the host chooses only then what it copies. An operation that fits
 * the area is one chunk, and takes two steps. A larger one passes each block through a ring of two
 * chunks, so that the daemon works on one while the stream refills the other. To its peers it is
 * one operation, whatever their memory.
 *
 * No step waits for a peer. So the operations of a batch need not agree with their peers on who
 * goes first, as they would if the order of the copies were fixed in the stream. */
#ifndef DCC_BOUNCE_H
#define DCC_BOUNCE_H

#include "client/lib/request/batch.h"
#include "client/lib/stream/staging.h"

struct dcc_bounce;

/* Plans the staging of a batch's operations, makes an area unless one suits it, and sizes `gates`.
 */
dc_status dcc_bounce_create(const struct dcc_op *ops, size_t count, struct dcc_staging *staging,
                            struct dcc_gates *gates, struct dcc_bounce **result,
                            struct dcp_error *error);
void dcc_bounce_destroy(struct dcc_bounce *bounce);

/* Begins a run of the batch, whose tasks then wait for their data. */
void dcc_bounce_begin(struct dcc_bounce *bounce, struct dcc_task *tasks);

/* With the stream at gate `index`: takes a step if one is due. Returns the gate to wait for next.
 */
uint32_t dcc_bounce_step(struct dcc_bounce *bounce, struct dcc_batch *batch,
                         const struct dcc_gates *gates, uint32_t index, struct dcc_poll *poll);

/* Ends the run. Unless the area is `reusable`, somebody may still touch it. */
void dcc_bounce_end(struct dcc_bounce *bounce, const struct dcc_gates *gates, bool reusable);

#endif
