/* Making a group of waiting joins. When rank 0's daemon has heard of all the ranks, it draws the
 * group's epoch and sends DCD_FORM to the group's nodes. From there on the group's own state
 * machine takes over. */
#ifndef DCD_MEMBERSHIP_FORM_H
#define DCD_MEMBERSHIP_FORM_H

#include "daemon/membership/waitlist.h"

/* Forms the groups that these joins complete, if rank 0 is here. It costs little until the last
 * rank has come. */
void dcd_form_if_complete(struct dcd *dcd, struct dcd_waitlist *waitlist);
void dcd_form_all_complete(struct dcd *dcd);

void dcd_form_on_message(struct dcd *dcd, uint32_t host, const struct dcd_formation *formation,
                         const struct dcp_routing *routing);

#endif
