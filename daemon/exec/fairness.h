/* Fairness between jobs on the network. Each job has a send window towards each other node. While
 * several jobs use that path, each may have only a few chunks in flight, so that a small operation
 * never queues behind all that a bulk job has ready. A job that is alone there is not held back. */
#ifndef DCD_EXEC_FAIRNESS_H
#define DCD_EXEC_FAIRNESS_H

#include "daemon/base/turns.h"
#include "daemon/fabric/fabric.h"
#include "daemon/state/group.h"

/* A transfer on its way through a window. The caller fills in all but `link` and `window`. */
struct dcd_send {
    struct dcp_list link;
    struct dcd_transfer *transfer;
    size_t header_size;
    struct dcd_send_window *window;
};

void dcd_fairness_init(struct dcd *dcd);

/* A job has its windows for as long as it has groups. */
dc_status dcd_fairness_add_group(const struct dcd_group *group, struct dcp_error *error);
void dcd_fairness_remove_group(const struct dcd_group *group);

/* Gives it to the fabric now, or when the window of the group's job has room. */
void dcd_fairness_send(const struct dcd_group *group, struct dcd_send *send);

/* For one that is yet to be given to the fabric. Its window becomes NULL, and it is done. */
void dcd_fairness_cancel(struct dcd_send *send);

/* For the transfer's `done`. */
void dcd_fairness_on_sent(struct dcd *dcd, const struct dcd_send *send);

/* While a host is held, nothing is sent to it. */
void dcd_fairness_hold(struct dcd *dcd, uint32_t host, bool held);

/* Sends what there is room for by now. True if there was anything. */
bool dcd_fairness_advance(struct dcd *dcd, struct dcd_slice *slice);

#endif
