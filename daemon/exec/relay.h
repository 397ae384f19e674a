/* Carries the envelopes of a pair whose ends are on two nodes, from the sender's ring to the
 * receiver's.
 *
 * A sender writes no further ahead than the receiver's ring has room for. So the daemon can forward
 * every envelope at once, and a small message is on its way before its sender can have gone. */
#ifndef DCD_EXEC_RELAY_H
#define DCD_EXEC_RELAY_H

#include "daemon/exec/exchange/wire.h"
#include "daemon/fabric/fabric.h"
#include "daemon/state/group.h"

/* Gives such a pair's channel its `relay`. False if there is no memory. */
bool dcd_relay_attach(struct dcd_channel *channel);

/* The rest take only a channel that has one. */

/* Forwards what the sender has written, or returns credit. True if there was any. */
bool dcd_relay_advance(struct dcd_channel *channel);

/* As the fabric's `arriving`, for a header with DCD_ENVELOPE or DCD_CREDIT. */
struct dcd_transfer *dcd_relay_arriving(struct dcd_channel *channel,
                                        const struct dcd_header *header, size_t size);

/* How many envelopes have left the sender's node, or have reached the receiver's ring. */
uint64_t dcd_relay_count(const struct dcd_channel *channel);

/* Calls dcd_mailbox_note_departed for a rank that has left, once its last envelope is here or can
 * no longer come. Returns whether one is still missing. */
bool dcd_relay_settle(struct dcd_group *group, uint32_t rank);

/* Follows dcd_groups_on_link_down. */
void dcd_relays_on_link_down(struct dcd *dcd, uint32_t host);

#endif
