#include "proto/kernels/table.h"

#include "proto/base/types.h"
#include "proto/base/util.h"
#include "proto/kernels/element.h"

#include <string.h>

static size_t boxes_of(const struct dcp_work *work) {
    size_t boxes = 0;
    for (uint32_t i = 0; i < work->sources + work->targets; i++)
        boxes += !dcp_place_is_flat(&work->places[i]);
    return boxes;
}

static uint32_t factors_of(const struct dcp_work *work) {
    return work->reducer.reduction == DC_PREMUL_SUM ? work->sources : 0;
}

size_t dcp_table_room(const struct dcp_work *work) {
    return sizeof(struct dcp_table_work) + boxes_of(work) * sizeof(struct dcp_box) +
           factors_of(work) * sizeof(uint64_t) +
           ((size_t)work->sources + work->targets) * sizeof(struct dcp_table_place);
}

static void add_factors(struct dcp_tabulator *table, const struct dcp_work *work) {
    uint64_t *factors = (uint64_t *)(table->bytes + table->used);
    for (uint32_t i = 0; i < factors_of(work); i++) {
        const uint64_t *factor = work->places[i].factor;
        factors[i] = factor ? *factor : dcp_element_one(work->reducer.source_type);
    }
    table->used += factors_of(work) * sizeof *factors;
}

static dc_status add_place(struct dcp_tabulator *table, const struct dcp_place *place,
                           uint64_t size, struct dcp_table_place *entry, struct dcp_error *error) {
    uint64_t address = (uintptr_t)place->address;
    if (table->translate)
        DCP_TRY(table->translate(table->user, place, &address, error));
    if (dcp_place_is_flat(place)) {
        *entry = (struct dcp_table_place){.address = address + place->start * size};
        return DC_OK;
    }
    *entry = (struct dcp_table_place){address, place->start, table->used};
    memcpy(table->bytes + table->used, place->box, sizeof *place->box);
    table->used += sizeof *place->box;
    return DC_OK;
}

/* Packets line up with the first box if there is one, since its rows decide where they break. */
static uint32_t skew_of(const struct dcp_table_work *entry, const struct dcp_table_place *places,
                        uint64_t width) {
    uint32_t leader = entry->sources;
    for (uint32_t i = entry->sources + entry->targets; i-- > 0;)
        leader = places[i].box ? i : leader;
    uint64_t size = dcp_type_size(leader < entry->sources ? entry->reducer.source_type
                                                          : entry->reducer.target_type);
    // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): the record's type was checked
    return (uint32_t)((places[leader].address / size + places[leader].start) % width);
}

static bool is_flat_reducer(struct dcp_reducer reducer) {
#define OR_IS(type) || reducer.source_type == (type)
    bool adds = reducer.reduction == DC_SUM || reducer.reduction == DC_AVG ||
                reducer.reduction == DC_PREMUL_SUM;
    return !reducer.reduction ||
           (adds && reducer.source_type == reducer.target_type && (false DCP_FLAT_TYPES(OR_IS)));
#undef OR_IS
}

static bool is_flat(const struct dcp_table_work *entry, const struct dcp_table_place *places) {
    for (uint32_t i = 0; i < entry->sources + entry->targets; i++)
        if (places[i].box || places[i].address % DCP_PACKET_BYTES)
            return false;
    return is_flat_reducer(entry->reducer);
}

dc_status dcp_table_add(struct dcp_tabulator *table, const struct dcp_work *work,
                        struct dcp_error *error) {
    struct dcp_table_work entry = {.first_tile = table->tiles,
                                   .count = work->count,
                                   .reducer = work->reducer,
                                   .sources = work->sources,
                                   .targets = work->targets,
                                   .places = (uint32_t)table->used};
    if (!entry.reducer.reduction)
        entry.reducer.target_type = entry.reducer.source_type;
    uint64_t sizes[] = {dcp_type_size(entry.reducer.source_type),
                        dcp_type_size(entry.reducer.target_type)};
    struct dcp_table_place *places = (struct dcp_table_place *)(table->bytes + table->used);
    table->used += ((size_t)work->sources + work->targets) * sizeof *places;
    add_factors(table, work);
    for (uint32_t i = 0; i < work->sources + work->targets; i++)
        DCP_TRY(add_place(table, &work->places[i], sizes[i >= work->sources], &places[i], error));

    // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): the record's type was checked
    uint64_t width = DCP_PACKET_BYTES / dcp_max(sizes[0], sizes[1]);
    entry.skew = skew_of(&entry, places, width);
    table->tiles += dcp_divide_up(entry.count + entry.skew, width * DCP_TILE_PACKETS);
    table->flat_works += is_flat(&entry, places);
    ((struct dcp_table_work *)table->bytes)[table->works++] = entry;
    return DC_OK;
}
