/* While there is work, the loop polls the fabric and the hot channels without sleeping. A channel
 * that stays quiet cools: its ranks must then kick the daemon through their sockets. */
#ifndef DCD_POLLER_H
#define DCD_POLLER_H

#include "daemon/group/channel.h"

void dcd_poller_init(struct dcd *dcd);
void dcd_poller_wake(struct dcd *dcd);
void dcd_poller_touch(struct dcd_channel *channel);

/* Has the next turn look for groups that have ended. */
void dcd_poller_reap(struct dcd *dcd);

#endif
