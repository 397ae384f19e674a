/* A group's ports: the device memory through which this rank's kernels and those of its local peers
 * meet. A graph's kernels may outlive the group, so each operation has a reference. */
#ifndef DCC_PORTS_H
#define DCC_PORTS_H

#include "client/lib/state/kernels.h"
#include "client/lib/state/lending.h"

#define DCC_LANES 8 /* as many as collectives run at a time */
#define DCC_SAMPLE_BYTES 64

struct dcc_ports {
    dc_context *context;
    atomic_uint references;
    uint32_t local_ranks, self;
    struct dcc_allocation *memory;
    atomic_uint *stop; /* pinned */
    uint32_t inline_bytes;
    uint8_t wide_seats;
    struct dcc_port *near[DCC_MOST_LEGS], *far[DCC_MOST_LEGS]; /* by local rank */
    uint64_t *lanes;                                           /* on the device */
    _Atomic uint64_t latest[DCC_LANES]; /* the number + 1 of each lane's latest collective */
    atomic_bool are_seats_settled; /* every local rank has made its own, and mapped the others' */
    char *samples;                 /* on the device, for the trial: one for each local rank */
};

/* Gives one reference. */
dc_status dcc_ports_create(dc_group *group, struct dcc_ports **result, struct dcp_error *error);

/* May block behind a kernel or a gate. The memory has yet to be zeroed. */
dc_status dcc_ports_allocate(struct dcc_ports *ports, struct dcp_error *error);

/* Once every local rank has published its ports, and this one has mapped them. */
dc_status dcc_ports_connect(struct dcc_ports *ports, const dc_group *group,
                            struct dcp_error *error);

/* Stops the group's kernels, present and future. Nothing of a peer's is touched after that. */
void dcc_ports_stop(struct dcc_ports *ports);

/* Takes the group's reference, or NULL, and ends its lending. No kernel may be running on it. */
void dcc_ports_close(struct dcc_ports *ports, dc_group *group);
void dcc_ports_unref(struct dcc_ports *ports);

/* The context's seats, or NULL. Waits a moment until the group's local ranks have made and mapped
 * them, unless a call like this one has waited in vain before. */
const struct dcc_allocation *dcc_ports_await_seats(dc_group *group, bool is_captured);

#endif
