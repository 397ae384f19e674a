/* Reading a client's agenda. */
#ifndef DCD_AGENDA_H
#define DCD_AGENDA_H

#include "daemon/group/group.h"
#include "proto/engine/agenda.h"

/* NULL unless the client is a live context. */
const struct dcp_agenda *dcd_client_agenda(const struct dcd_client *client);

/* NULL unless the item names an end of a channel that is this client's. */
const struct dcd_member *dcd_item_member(const struct dcd_client *client,
                                         const struct dcp_item *item,
                                         const struct dcd_channel **channel);

#endif
