/* The staging areas of a stream, of all graphs, or of all hand-overs: one for each batch that is
 * running. bounce.h says how they are used. */
#ifndef DCC_STAGING_H
#define DCC_STAGING_H

#include "client/lib/state/context.h"

#define DCC_SMALLEST_AREA (64 * DCP_KIB)

struct dcc_staging;

struct dcc_area {
    struct dcc_area *next;
    struct dcc_allocation *memory;
    uint64_t list_size;        /* of each of the two */
    struct dcc_copies *copies; /* pinned, and followed by the lists */
};

struct dcc_area_size {
    uint64_t bytes, copies;
};

/* NULL if there is no memory. Destroying takes NULL. */
struct dcc_staging *dcc_staging_create(dc_context *context);
void dcc_staging_destroy(struct dcc_staging *staging);

/* Frees the areas, if none is reserved. */
void dcc_staging_trim(struct dcc_staging *staging);

/* After either of these, and until the third, the areas have at least this size. The first makes
 * one. The second makes no driver call, and leaves that to dcc_staging_take. */
dc_status dcc_staging_reserve(struct dcc_staging *staging, struct dcc_area_size needed,
                              struct dcp_error *error);
void dcc_staging_expect(struct dcc_staging *staging, struct dcc_area_size needed);
void dcc_staging_unreserve(struct dcc_staging *staging);

/* NULL if all are in use, as when graphs run side by side. Making one more takes driver calls, so
 * with `may_grow` another thread does that. */
struct dcc_area *dcc_staging_take(struct dcc_staging *staging, bool may_grow);
void dcc_staging_give(struct dcc_staging *staging, struct dcc_area *area);
void dcc_staging_explain_lack(struct dcc_staging *staging, struct dcp_error *error);

#endif
