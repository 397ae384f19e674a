/* From an operation to the order for a kernel that runs it. See docs/kernels.md. */
#ifndef DCC_ORDER_H
#define DCC_ORDER_H

#include "client/lib/request/task.h"
#include "client/lib/state/ports.h"

/* Whether this rank's kernel can run it. The first operation to need the seats makes them. */
bool dcc_op_suits_kernel(const struct dcc_op *op, bool is_captured);

/* Of its order in a launch. */
unsigned dcc_order_words(const struct dcc_op *op);

/* Appends the order for a task that has its follower, on at most `blocks` blocks. `key` names the
 * operation as its peers do. */
struct dcc_order *dcc_order_write(struct dcc_draft *draft, const struct dcc_task *task,
                                  struct dcp_key key, unsigned blocks);

/* For an eager collective, which has its number. */
void dcc_order_take_lane(struct dcc_order *order, const struct dcc_task *task);

#endif
