/* Probes: bulks without meaning, each over one rail, which show whether it works and how fast. */
#ifndef DCD_FABRIC_PROBE_H
#define DCD_FABRIC_PROBE_H

#include "daemon/fabric/state.h"

/* False if there is no memory. The second is for when all bulks have ended. */
bool dcd_probes_open(struct dcd_fabric *fabric);
void dcd_probes_close(struct dcd_fabric *fabric);

/* Where an offered probe should land, or NULL to refuse it. */
struct dcd_transfer *dcd_probe_arriving(struct dcd_neighbour *neighbour,
                                        const struct dcd_note *offer);

/* Every DCD_TICK_MS, until it returns false. */
bool dcd_probes_tick(struct dcd_fabric *fabric);

#endif
