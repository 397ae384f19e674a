/* Other ranks' arenas. A context maps each once, for as long as one of its groups has used it. */
#ifndef DCC_FOREIGN_H
#define DCC_FOREIGN_H

#include "proto/engine/channel.h"

#include <dcclient.h>

struct dcc_foreign;

/* A group's references. */
struct dcc_foreign_set {
    struct dcc_foreign **arenas;
    size_t count;
};

dc_status dcc_foreign_map(dc_context *context, struct dcc_foreign_set *set, uint64_t group,
                          uint64_t arena, struct dcp_mapping *mapping, struct dcp_error *error);
void dcc_foreign_release(dc_context *context, struct dcc_foreign_set *set);

#endif
