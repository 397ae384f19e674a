/* Small operations on one node need no plan: every input is on the board, so each rank computes its
 * own output and waits for nobody. */
#ifndef DCP_SMALL_H
#define DCP_SMALL_H

#include "proto/engine/channel.h"

/* Whether every seat posted this same operation as DCP_SMALL. */
bool dcp_small_applies(const struct dcp_channel *channel, uint64_t sequence,
                       const struct dcp_signature *signature);

/* `out` is the address of the record's only output buffer, if it has one. */
void dcp_small_run(const struct dcp_channel *channel, uint64_t sequence, uint32_t seat,
                   const struct dcp_record *record, char *out);

#endif
