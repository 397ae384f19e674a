/* Dispatch and combine are an uneven all-to-all with a part for each expert. Its buffers are known
 * at the call, and its blocks once the stream gets there. */
#include "client/lib/api/submit.h"
#include "client/lib/request/tensor.h"
#include "proto/base/types.h"

#include <inttypes.h>
#include <stdlib.h>

enum order {
    BY_RANK,   /* local_counts */
    BY_EXPERT, /* global_counts */
    ORDERS
};

static const char *const count_names[] = {"local_counts", "global_counts"};

struct route {
    dc_group *group;
    size_t experts, width;
    const int64_t *counts[ORDERS];
    size_t capacity[ORDERS];
    enum dcp_side side[ORDERS];
    struct dcc_allocation *held[ORDERS];
    struct dcc_fetch fetches[ORDERS]; /* of counts that are on the device */
};

static dc_status lay_out(const struct route *route, enum order order, const int64_t *counts,
                         struct dcp_block *blocks, struct dcp_error *error) {
    size_t ranks = route->group->join.ranks;
    uint64_t rows = 0;
    for (size_t i = 0; i < ranks * route->experts; i++) {
        size_t index = order == BY_RANK ? i : i % ranks * route->experts + i / ranks;
        int64_t count = counts[index];
        if (count < 0)
            return dcp_fail(error, DC_ERR_INVALID, "%s[%zu] of rank %u is negative: %" PRId64,
                            count_names[order], index, route->group->join.rank, count);
        blocks[index] = (struct dcp_block){rows * route->width, (uint64_t)count * route->width};
        if (__builtin_add_overflow(rows, count, &rows))
            rows = UINT64_MAX;
    }
    if (rows > route->capacity[order])
        return dcp_fail(error, DC_ERR_INVALID,
                        "overflow: the %s of rank %u sum to %" PRIu64
                        " rows, but its buffer has a capacity of %zu",
                        count_names[order], route->group->join.rank, rows, route->capacity[order]);
    return DC_OK;
}

static dc_status set_blocks(void *state, const uint64_t *fetched, struct dcp_record *record,
                            struct dcp_error *error) {
    const struct route *route = state;
    for (enum order order = BY_RANK; order < ORDERS; order++) {
        const int64_t *counts =
            route->fetches[order].from
                ? (const int64_t *)fetched + order * dcc_fetch_words(route->fetches)
                : route->counts[order];
        if (lay_out(route, order, counts, dcp_record_blocks(record, route->side[order]), error) !=
            DC_OK) {
            error->rank = (int32_t)route->group->join.rank;
            return DC_ERR_INVALID;
        }
    }
    return DC_OK;
}

static void free_route(void *state) {
    struct route *route = state;
    for (enum order order = BY_RANK; order < ORDERS; order++)
        dcc_allocation_release(route->held[order]);
    free(route);
}

static dc_status locate_counts(struct route *route, enum order order) {
    dc_context *context = route->group->context;
    struct dcp_error *error = dcc_error();
    char *counts = (char *)route->counts[order];
    size_t size = route->group->join.ranks * route->experts * sizeof(int64_t);
    struct dcc_allocation *found = NULL;
    DCP_TRY(dcc_memory_find(context, counts, size, &found, error));
    route->held[order] = found && dcc_allocation_hold(found) ? found : NULL;
    dcc_allocation_unref(found);
    if (!context->device)
        return DC_OK;
    bool on_device = route->held[order] != NULL;
    if (!on_device)
        DCP_TRY(dcc_device_holds(context->device, counts, size, &on_device, error));
    if (on_device)
        route->fetches[order] = (struct dcc_fetch){counts, size};
    return DC_OK;
}

static dc_status check_routing(const dc_routing *routing, const dc_group *group, dc_type type,
                               const void *const buffers[ORDERS]) {
    size_t element = dcp_type_size(type), bytes[ORDERS];
    const size_t rows[] = {routing->local_rows, routing->global_rows};
    if (routing->flags & ~(uint64_t)DC_ROUTING_EXCHANGE)
        return dcc_invalid("dc_routing.flags has unknown bits: %#" PRIx64, routing->flags);
    if (!routing->local_counts || !routing->global_counts)
        return dcc_invalid("the routing, or one of its arrays of counts, is NULL");
    if (!routing->experts)
        return dcc_invalid("dc_routing.experts is 0; each rank hosts at least one");
    if (!element)
        return dcc_invalid("unknown type %d; use a dc_type such as DC_FLOAT32", type);
    if (routing->experts > DCP_MAX_BLOCKS / group->join.ranks)
        return dcp_fail(dcc_error(), DC_ERR_LIMIT, "%zu experts on each rank pass the limit of %u",
                        routing->experts, DCP_MAX_BLOCKS);
    for (enum order order = BY_RANK; order < ORDERS; order++) {
        if (__builtin_mul_overflow(rows[order], routing->width, &bytes[order]) ||
            bytes[order] > DCP_MAX_BYTES / element)
            return dcp_fail(dcc_error(), DC_ERR_LIMIT, "%zu rows of %zu elements are too large",
                            rows[order], routing->width);
        bytes[order] *= element;
        if (bytes[order] && !buffers[order])
            return dcc_invalid("a buffer for %zu rows is NULL", rows[order]);
        struct dcc_allocation *allocation = NULL;
        if (bytes[order])
            DCP_TRY(dcc_memory_find(group->context, buffers[order], bytes[order], &allocation,
                                    dcc_error()));
        dcc_allocation_unref(allocation);
    }
    uintptr_t local = (uintptr_t)buffers[BY_RANK], global = (uintptr_t)buffers[BY_EXPERT];
    if (local < global + bytes[BY_EXPERT] && global < local + bytes[BY_RANK])
        return dcc_invalid("the input at %p overlaps the output at %p", buffers[0], buffers[1]);
    return DC_OK;
}

static dc_status submit_route(struct route *route, const void *in, void *out, dc_type type,
                              dc_stream *stream) {
    size_t *zeros = calloc(route->group->join.ranks * route->experts, sizeof *zeros);
    dc_status status = zeros ? DC_OK : dcp_fail_memory(dcc_error());
    for (enum order order = BY_RANK; status == DC_OK && order < ORDERS; order++)
        status = locate_counts(route, order);
    int64_t elements[DCP_SIDES];
    for (enum order order = BY_RANK; order < ORDERS; order++)
        elements[route->side[order]] = (int64_t)(route->capacity[order] * route->width);
    dc_tensor tensors[] = {{(void *)in, 1, &elements[DCP_IN], NULL},
                           {out, 1, &elements[DCP_OUT], NULL}};
    dc_op op = {.size = sizeof op,
                .kind = DC_OP_ALL_TO_ALL_V,
                .type = type,
                .group = route->group,
                .in = {NULL, &tensors[DCP_IN], 1, zeros, zeros},
                .out = {NULL, &tensors[DCP_OUT], 1, zeros, zeros},
                .parts = route->experts,
                .label =
                    dcc_label_or(route->side[BY_RANK] == DCP_IN ? "dc_dispatch" : "dc_combine")};
    int64_t shape[] = {0, (int64_t)route->width};
    struct dcc_extra extra = {.variant =
                                  route->side[BY_RANK] == DCP_IN ? DCP_DISPATCH : DCP_COMBINE,
                              .row = dcc_row_digest(&(dc_tensor){.ndim = 2, .shape = shape}),
                              .set_blocks = set_blocks,
                              .counts = route->fetches,
                              .row_elements = route->width,
                              .release = free_route,
                              .state = route};
    if (status == DC_OK)
        status = dcc_submit(&op, &extra, 1, stream);
    else
        free_route(route);
    free(zeros);
    return status;
}

static dc_status move_rows(const void *in, void *out, const dc_routing *given, dc_type type,
                           dc_group *group, dc_stream *stream, bool dispatching) {
    DCP_TRY(dcc_group_check(group));
    dc_routing routing;
    const void *const buffers[] = {dispatching ? in : out, dispatching ? out : in};
    dc_status status = dcc_read_struct(&routing, sizeof routing, given, "dc_routing");
    if (status == DC_OK)
        status = dcc_stream_resolve(group->context, &stream);
    if (status == DC_OK)
        status = check_routing(&routing, group, type, buffers);
    if (status != DC_OK)
        return dcc_refuse(status, dispatching ? "dc_dispatch" : "dc_combine", group);
    bool exchanges = dispatching && routing.flags & DC_ROUTING_EXCHANGE;
    if (exchanges)
        DCP_TRY(dc_exchange_counts(routing.local_counts, routing.global_counts, routing.experts,
                                   group, stream));
    struct route *route = malloc(sizeof *route);
    if (!route)
        return dcc_give_up(dcp_fail_memory(dcc_error()), group);
    *route =
        (struct route){.group = group,
                       .experts = routing.experts,
                       .width = routing.width,
                       .counts = {routing.local_counts, routing.global_counts},
                       .capacity = {routing.local_rows, routing.global_rows},
                       .side = {dispatching ? DCP_IN : DCP_OUT, dispatching ? DCP_OUT : DCP_IN}};
    status = submit_route(route, in, out, type, stream);
    return exchanges ? dcc_give_up(status, group) : status;
}

dc_status dc_exchange_counts(const int64_t *local_counts, int64_t *global_counts, size_t experts,
                             dc_group *group, dc_stream *stream) {
    DCC_NOTE_CALLER();
    return dc_all_to_all(local_counts, global_counts, experts, DC_INT64, group, stream);
}

dc_status dc_dispatch(const void *in, void *out, const dc_routing *routing, dc_type type,
                      dc_group *group, dc_stream *stream) {
    DCC_NOTE_CALLER();
    return move_rows(in, out, routing, type, group, stream, true);
}

dc_status dc_combine(const void *in, void *out, const dc_routing *routing, dc_type type,
                     dc_group *group, dc_stream *stream) {
    DCC_NOTE_CALLER();
    return move_rows(in, out, routing, type, group, stream, false);
}
