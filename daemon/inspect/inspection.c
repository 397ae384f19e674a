#include "daemon/inspect/inspection.h"

#include "daemon/inspect/facts/canvass.h"
#include "daemon/inspect/facts/recorder.h"
#include "daemon/inspect/metrics/exporter.h"
#include "daemon/inspect/waits/patrol.h"

#include <stdlib.h>

dc_status dcd_inspection_open(struct dcd *dcd, struct dcp_error *error) {
    struct dcd_inspection *inspection = dcd->inspection = calloc(1, sizeof *inspection);
    if (!inspection)
        return dcp_fail_memory(error);
    dcp_list_init(&inspection->canvasses);
    dcp_list_init(&inspection->patrols);
    dcp_list_init(&inspection->shelves);
    dcp_list_init(&inspection->requests);
    dcd_ledger_init(&inspection->ledger);
    return dcd_exporter_open(dcd, &inspection->exporter, error);
}

void dcd_inspection_close(struct dcd *dcd) {
    if (dcd->inspection)
        dcd_exporter_close(dcd->inspection->exporter);
}

void dcd_inspection_free(struct dcd *dcd) {
    if (!dcd->inspection)
        return;
    dcd_recorder_free(dcd);
    dcd_ledger_free(&dcd->inspection->ledger);
    free(dcd->inspection);
}

void dcd_inspection_remember(const struct dcd_group *group) {
    dcd_recorder_keep(group);
    dcd_ledger_enter(&group->dcd->inspection->ledger, group);
}

bool dcd_inspection_hear(struct dcd *dcd, uint32_t host, uint32_t type, void *body, size_t size) {
    if (type == DCD_ASK)
        return dcd_canvass_hear_asking(dcd, host, body, size);
    if (type == DCD_TELL)
        return dcd_canvass_hear_telling(dcd, host, body, size);
    if (size != sizeof(struct dcd_job))
        return false;
    dcd_patrol_request(dcd, body);
    return true;
}
