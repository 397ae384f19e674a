/* A bulk is a transfer over the rails.
 *
 *     sender                              receiver
 *       | -------- offer: header, size -------> |   asks the handler where it should land
 *       | <------- pull: pieces, rails -------- |   expects each piece under a fresh cookie
 *       | ======== pieces, on the rails ======> |
 *       | <------- done ----------------------- |
 *
 * So the receiver alone decides what may be written to its memory, and for how long. The sender
 * keeps the payload until it hears `done`, so a piece that fails can be pulled again, over another
 * rail or, if none works, as a note. */
#ifndef DCD_FABRIC_BULK_H
#define DCD_FABRIC_BULK_H

#include "daemon/fabric/state.h"

/* With `is_probe`, it takes only the one rail that its memory names. */
void dcd_bulk_offer(struct dcd_neighbour *neighbour, struct dcd_transfer *transfer,
                    size_t header_size, bool is_probe);

/* As the `arriving` of the loop's worker. */
struct dcd_am *dcd_bulks_on_note(struct dcd_fabric *fabric, const struct dcd_note *note,
                                 size_t size);

void dcd_bulks_on_report(struct dcd_fabric *fabric, const struct dcd_report *report);

/* The path's connection has been closed, so what was expected over it will not come. */
void dcd_bulks_on_closed(struct dcd_path *path);

/* Ends them all without a word to the other end, whose notes would not arrive. */
void dcd_bulks_abandon(struct dcd_neighbour *neighbour);

/* Every DCD_TICK_MS. Returns the rails that still have pieces of bulks that were cancelled a while
 * ago. Only a reset ends those. */
uint32_t dcd_bulks_tick(struct dcd_neighbour *neighbour);

#endif
