/* The health of each rail to each host, and the choice among them.
 *
 * Either end may replace a path's connection at any time, since a piece that is lost with it is
 * simply pulled again. A path that has failed under load is avoided until a probe gets through. */
#ifndef DCD_FABRIC_PATHS_H
#define DCD_FABRIC_PATHS_H

#include "daemon/fabric/state.h"

/* `address` is that of the other end's worker. False if there is no memory. */
bool dcd_path_connect(struct dcd_path *path, const void *address, size_t size);

/* The path, if both nodes have that rail in use. Accepts a neighbour that is NULL. */
struct dcd_path *dcd_path_find(struct dcd_neighbour *neighbour, unsigned rail);

void dcd_path_open(struct dcd_path *path);

/* Closes its connection, if it has one. With a `trouble`, the path is avoided from now on. */
void dcd_path_reset(struct dcd_path *path, const char *trouble);

/* The other end has reached that generation. False if this end is beyond it, and has said so. */
bool dcd_path_follow(struct dcd_path *path, uint64_t generation, const char *trouble);

/* A piece is expected; one has passed, and brought that much; the connection has failed. */
void dcd_path_on_pulled(struct dcd_path *path, size_t size);
void dcd_path_on_success(struct dcd_path *path, size_t received, uint64_t time);
void dcd_path_on_error(struct dcd_path *path, const char *cause);

void dcd_path_avoid(struct dcd_path *path, const char *trouble);
void dcd_path_trust(struct dcd_path *path);

/* Those of the rails that are preferred, or all of them if none is. */
static inline uint32_t dcd_rails_narrow(uint32_t rails, uint32_t preferred) {
    return rails & preferred ? rails & preferred : rails;
}

/* The rails over which to pull, given those that each end prefers. It is 0 if all are avoided. */
uint32_t dcd_paths_choose(struct dcd_neighbour *neighbour, uint32_t ours, uint32_t theirs);

/* The one of them over which a piece of that size would be here first. */
struct dcd_path *dcd_paths_soonest(struct dcd_neighbour *neighbour, uint32_t rails, size_t size);

#endif
