/* What the daemon keeps in order to answer questions about itself. */
#ifndef DCD_INSPECTION_H
#define DCD_INSPECTION_H

#include "daemon/inspect/metrics/ledger.h"

struct dcd_inspection {
    struct dcp_list canvasses, patrols;
    struct dcp_list shelves;  /* of the archive */
    size_t archived;          /* bytes */
    struct dcp_list requests; /* that wait for a canvass */
    struct dcd_ledger ledger;
    struct dcd_exporter *exporter;
};

dc_status dcd_inspection_open(struct dcd *dcd, struct dcp_error *error);

/* Ends what would keep the loop running. Both may be called without an open. */
void dcd_inspection_close(struct dcd *dcd);
void dcd_inspection_free(struct dcd *dcd);

/* Takes what is to outlive a group that is ending. */
void dcd_inspection_remember(const struct dcd_group *group);

/* Answers a client, now or later, unless it returns an error. */
dc_status dcd_inspection_serve(struct dcd_client *client, struct dcp_inspect *request,
                               struct dcp_error *error);

/* A message from another daemon: DCD_ASK, DCD_TELL or DCD_STALLED. False if it is malformed. */
bool dcd_inspection_hear(struct dcd *dcd, uint32_t host, uint32_t type, void *body, size_t size);

#endif
