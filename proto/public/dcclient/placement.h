/* How a tensor lies along one axis of a mesh. Include <dcclient.h> instead.
 * These values travel on the wire and are never renumbered. */
#ifndef DCCLIENT_PLACEMENT_H
#define DCCLIENT_PLACEMENT_H

#include <dcclient/types.h>

#define DC_MAX_AXES 8

typedef enum dc_placement_kind {
    DC_REPLICATE = 0, /* every rank along the axis holds the same elements */
    DC_SHARD = 1,     /* the axis cuts one dimension into chunks of ceil(extent / axis size) */
    DC_PARTIAL = 2    /* the tensor is the reduction of what the ranks along the axis hold */
} dc_placement_kind;

typedef struct dc_placement {
    dc_placement_kind kind;
    int dim;                /* of DC_SHARD, from 0 */
    dc_reduction reduction; /* of DC_PARTIAL: DC_SUM (the default), DC_AVG, DC_MIN or DC_MAX */
} dc_placement;

#endif
