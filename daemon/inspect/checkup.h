/* A checkup sends data over every rail to every peer, for dcctl doctor. It may take longer than a
 * client waits for a reply, so one request starts it and others ask how it went. */
#ifndef DCD_INSPECT_CHECKUP_H
#define DCD_INSPECT_CHECKUP_H

#include "daemon/inspect/reports/node.h"

void dcd_checkup_init(struct dcd *dcd);
void dcd_checkup_free(struct dcd *dcd);

/* Both report on the last checkup, unless one is running. The first begins by starting one. Only an
 * administrator can start one soon after another, so that a user cannot flood the network. */
extern dcd_stage *const dcd_report_new_checkup[], *const dcd_report_checkup[];

#endif
