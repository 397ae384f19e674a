#include "daemon/exec/passes.h"

#include "proto/base/types.h"
#include "proto/base/util.h"
#include "proto/op/record.h"

#include <stdlib.h>

#define PIECE_ALIGNMENT 256 /* bytes, in a bay */

static const struct dcd_window *window_of(const struct dcd_passes *passes,
                                          const struct dcp_place *place) {
    const struct dcd_window *end = passes->windows + passes->window_count;
    for (const struct dcd_window *window = passes->windows; window < end; window++)
        if (window->device == place->device &&
            (uintptr_t)place->address - (uintptr_t)window->base < window->size)
            return window;
    return NULL;
}

static bool create_list(struct dcd_work_list *list, size_t works, size_t places) {
    list->works = malloc(works * sizeof *list->works + places * sizeof *list->places + 1);
    list->places = list->works ? (struct dcp_place *)(list->works + works) : NULL;
    return list->works;
}

/* The copy engines cannot gather a strided operand. A work that fits the table has so few operands
 * that a piece of each fits the bay. */
bool dcd_passes_open(struct dcd_passes *passes, const struct dcd_device_job *job) {
    size_t sources = 0, targets = 0;
    passes->next = job->works;
    passes->end = job->works + job->count;
    for (const struct dcp_work *work = passes->next; work < passes->end; work++) {
        if (dcp_table_room(work) > DCP_SHORT_TABLE_BYTES)
            return false;
        for (uint32_t i = 0; i < work->sources + work->targets; i++)
            if (!dcp_place_lies_in_runs(&work->places[i], work->count) &&
                !window_of(passes, &work->places[i]))
                return false;
        sources += work->sources;
        targets += work->targets;
    }
    return create_list(&passes->fetches, sources, 2 * sources) &&
           create_list(&passes->reductions, job->count, sources + targets) &&
           create_list(&passes->deliveries, job->count, job->count + targets);
}

void dcd_passes_close(struct dcd_passes *passes) {
    free(passes->fetches.works);
    free(passes->reductions.works);
    free(passes->deliveries.works);
}

/* ---- One pass */

/* Its places follow, the sources first. */
static void add_work(struct dcd_work_list *list, struct dcp_reducer reducer, uint64_t count,
                     uint32_t sources) {
    list->works[list->count++] =
        (struct dcp_work){reducer, count, sources, 0, list->places + list->place_count};
}

static void add_place(struct dcd_work_list *list, struct dcp_place place) {
    struct dcp_work *work = &list->works[list->count - 1];
    work->targets += list->places + list->place_count >= work->places + work->sources;
    list->places[list->place_count++] = place;
}

static void begin_copy(struct dcd_work_list *list, uint8_t type, uint64_t count,
                       struct dcp_place source) {
    add_work(list, (struct dcp_reducer){.source_type = type, .target_type = type}, count, 1);
    add_place(list, source);
}

static struct dcp_place in_kernel(const struct dcd_window *window, struct dcp_place place) {
    place.address = (char *)(window->address + (uint64_t)(place.address - window->base));
    return place;
}

static struct dcp_place take_piece(const struct dcd_passes *passes, uint64_t *used, uint8_t type,
                                   uint64_t count) {
    struct dcp_place piece = {passes->bay.base + *used, .device = passes->bay.device};
    *used += dcp_round_up(count * dcp_type_size(type), PIECE_ALIGNMENT);
    return piece;
}

/* How many of the next work's elements fit `room` bytes of the bay. Its targets share a piece. */
static uint64_t count_fitting(const struct dcd_passes *passes, uint64_t room) {
    const struct dcp_work *work = passes->next;
    uint64_t left = work->count - passes->done, fetched = 0, delivered = 0;
    for (uint32_t i = 0; i < work->sources + work->targets; i++) {
        bool is_out_of_reach = !window_of(passes, &work->places[i]);
        fetched += is_out_of_reach && i < work->sources;
        delivered |= is_out_of_reach && i >= work->sources;
    }
    uint64_t bytes = fetched * dcp_type_size(work->reducer.source_type) +
                     delivered * dcp_type_size(work->reducer.target_type);
    room -= dcp_min(room, (fetched + delivered) * PIECE_ALIGNMENT);
    if (left * bytes <= room)
        return left;
    return room / bytes / DCP_CHUNK_ALIGNMENT * DCP_CHUNK_ALIGNMENT;
}

static void add_part(struct dcd_passes *passes, uint64_t count, uint64_t *used) {
    const struct dcp_work *work = passes->next;
    bool delivers = false;
    add_work(&passes->reductions, work->reducer, count, work->sources);
    for (uint32_t i = 0; i < work->sources + work->targets; i++) {
        struct dcp_place place = work->places[i];
        const struct dcd_window *window = window_of(passes, &place);
        place.start += passes->done;
        if (window) {
            add_place(&passes->reductions, in_kernel(window, place));
        } else if (i < work->sources) {
            struct dcp_place piece = take_piece(passes, used, work->reducer.source_type, count);
            begin_copy(&passes->fetches, work->reducer.source_type, count, place);
            add_place(&passes->fetches, piece);
            piece.factor = place.factor;
            add_place(&passes->reductions, in_kernel(&passes->bay, piece));
        } else {
            if (!delivers) {
                struct dcp_place piece = take_piece(passes, used, work->reducer.target_type, count);
                add_place(&passes->reductions, in_kernel(&passes->bay, piece));
                begin_copy(&passes->deliveries, work->reducer.target_type, count, piece);
                delivers = true;
            }
            add_place(&passes->deliveries, place);
        }
    }
}

static void empty_list(struct dcd_work_list *list) {
    list->count = list->place_count = 0;
}

bool dcd_passes_cut(struct dcd_passes *passes) {
    empty_list(&passes->fetches);
    empty_list(&passes->reductions);
    empty_list(&passes->deliveries);
    for (uint64_t used = 0, table = 0; passes->next < passes->end; passes->next++) {
        uint64_t count = count_fitting(passes, passes->bay.size - used);
        table += dcp_table_room(passes->next);
        if (!count || table > DCP_SHORT_TABLE_BYTES)
            break;
        add_part(passes, count, &used);
        passes->done += count;
        if (passes->done < passes->next->count)
            break;
        passes->done = 0;
    }
    return passes->reductions.count;
}

void dcd_passes_tabulate(const struct dcd_passes *passes, struct dcp_short_table *table) {
    const struct dcd_work_list *list = &passes->reductions;
    struct dcp_tabulator tabulator = {.bytes = (char *)table->words,
                                      .used = list->count * sizeof(struct dcp_table_work)};
    struct dcp_error never;
    for (size_t i = 0; i < list->count; i++)
        dcp_table_add(&tabulator, &list->works[i], &never);
    table->head =
        (struct dcp_short_head){tabulator.tiles, (uint32_t)tabulator.used,
                                (uint16_t)tabulator.works, tabulator.flat_works == tabulator.works};
}
