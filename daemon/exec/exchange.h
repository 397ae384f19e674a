/* An operation's traffic between nodes.
 *
 * Once its ranks have all posted, each node tells all the others what they mean to do. That is the
 * agreement. It is also the first credit: the right to send DCP_PIPELINE rounds. Then the daemon
 * runs the plan's sends and receives. Only a transfer that can be stopped at once lands in a rank's
 * buffer, so that no peer can hold up the report of a failure. */
#ifndef DCD_EXEC_EXCHANGE_H
#define DCD_EXEC_EXCHANGE_H

#include "daemon/exec/op.h"
#include "daemon/fabric/fabric.h"

extern const struct dcd_fabric_handler dcd_exchange_handler; /* its context is the daemon */

bool dcd_exchange_create(struct dcd_op *op);
void dcd_exchange_free(struct dcd_op *op);

/* Goes through the counts of an uneven operation, for the agreement. For the thread that has opened
 * its records. */
dc_status dcd_exchange_prepare(struct dcd_op *op, struct dcp_error *error);

/* Once the local ranks have posted and the operation has this node's own plan. */
void dcd_exchange_open(struct dcd_op *op, bool eager);

/* DC_OK with the rounds when all nodes agree, DC_PENDING until then, or the mismatch. */
dc_status dcd_exchange_agree(struct dcd_op *op, uint64_t *rounds, bool *moved,
                             struct dcp_error *error);

/* Once the plan is final and bound. */
dc_status dcd_exchange_start(struct dcd_op *op, struct dcp_error *error);

/* Sends what is ready, and publishes what has arrived. True if anything moved. */
bool dcd_exchange_advance(struct dcd_op *op);

/* For an operation that is given up. Its transfers over the rails then end soon. */
void dcd_exchange_cancel(struct dcd_op *op);

/* Whether something that an operation needs from that node has yet to arrive. */
bool dcd_exchange_awaits(const struct dcd_channel *channel, uint64_t sequence, uint32_t node);

/* A rank has waited long for that operation. Checks the way to a node that it waits for. */
void dcd_exchange_check(const struct dcd_channel *channel, uint64_t sequence);

/* Whether it has yet to send data that needs no rank and no other node. */
bool dcd_exchange_owes(const struct dcd_op *op);

#endif
