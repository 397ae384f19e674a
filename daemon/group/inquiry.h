/* When an operation times out, its job's nodes are asked what their ranks are doing, and the
 * answer becomes the group's failure. */
#ifndef DCD_INQUIRY_H
#define DCD_INQUIRY_H

#include "daemon/group/group.h"

void dcd_inquiry_open(struct dcd_channel *channel, uint64_t sequence, uint64_t waited);

#endif
