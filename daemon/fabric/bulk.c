/* The life of a bulk and of its parts, at either end. */
#include "daemon/fabric/bulk.h"

#include "daemon/base/log.h"
#include "daemon/fabric/paths.h"

#include <stdlib.h>

#define GRACE_MS 100 /* for the pieces of a cancelled bulk, before their connection is cut */
#define QUIET_AFTER_WARNING_MS 60000

static void break_for_memory(const struct dcd_neighbour *neighbour) {
    dcd_fabric_break(neighbour->fabric, neighbour->host, "the daemon is out of memory");
}

static struct dcd_index *index_of(const struct dcd_bulk *bulk) {
    return bulk->is_incoming ? &bulk->neighbour->incoming : &bulk->neighbour->outgoing;
}

struct dcd_bulk *dcd_bulk_create(struct dcd_neighbour *neighbour, struct dcd_transfer *transfer,
                                 bool is_incoming, uint64_t id) {
    struct dcd_bulk *bulk = malloc(sizeof *bulk);
    dcd_transfer_begin(transfer);
    if (!bulk) {
        break_for_memory(neighbour);
        dcd_transfer_end(transfer, false);
        return NULL;
    }
    *bulk =
        (struct dcd_bulk){.neighbour = neighbour, .transfer = transfer, .is_incoming = is_incoming};
    transfer->bulk = bulk;
    dcp_list_init(&bulk->parts);
    dcd_index_add(index_of(bulk), &bulk->by_id, id);
    dcp_list_append(&neighbour->bulks, &bulk->link);
    dcd_neighbour_update(neighbour);
    return bulk;
}

struct dcd_bulk *dcd_bulk_find(const struct dcd_index *index, uint64_t id) {
    struct dcd_bulk *bulk = DCD_LOOK_UP(index, id, struct dcd_bulk, by_id);
    return bulk && bulk->state == DCD_BULK_UNDER_WAY ? bulk : NULL;
}

void dcd_bulk_tell(const struct dcd_bulk *bulk, enum dcd_note_type type, uint16_t flags) {
    dcd_note_send(bulk->neighbour,
                  (struct dcd_note){.type = type, .flags = flags, .id = bulk->by_id.key}, NULL, 0);
}

void dcd_bulk_end_if_over(struct dcd_bulk *bulk) {
    if (bulk->state == DCD_BULK_UNDER_WAY || !dcp_list_empty(&bulk->parts))
        return;
    struct dcd_fabric *fabric = bulk->neighbour->fabric;
    if (bulk->region)
        dcd_region_give(&fabric->regions, bulk->region, dcd_fabric_now_ms(fabric));
    dcd_index_remove(index_of(bulk), &bulk->by_id);
    dcp_list_remove(&bulk->link);
    dcd_neighbour_update(bulk->neighbour);
    bulk->transfer->bulk = NULL;
    dcd_transfer_end(bulk->transfer, bulk->state == DCD_BULK_DELIVERED);
    free(bulk);
}

/* ---- Parts */

struct dcd_part *dcd_part_create(struct dcd_bulk *bulk, struct dcd_path *path, uint64_t cookie,
                                 size_t offset, size_t size) {
    const struct dcd_transfer *transfer = bulk->transfer;
    if (!bulk->region)
        bulk->region = dcd_region_take(&bulk->neighbour->fabric->regions, &transfer->memory,
                                       transfer->payload, transfer->size);
    struct dcd_part *part = bulk->region ? malloc(sizeof *part) : NULL;
    if (!part) {
        break_for_memory(bulk->neighbour);
        return NULL;
    }
    *part = (struct dcd_part){.piece = {.report.host = bulk->neighbour->host,
                                        .cookie = cookie,
                                        .payload = (char *)transfer->payload + offset,
                                        .size = size,
                                        .region = bulk->region,
                                        .is_discarded = bulk->is_probe},
                              .bulk = bulk,
                              .path = path};
    dcp_list_append(&bulk->parts, &part->link);
    dcp_list_append(path ? &path->parts : &bulk->neighbour->unasked, &part->in_path);
    if (!path)
        return part;
    dcd_path_open(path);
    dcd_region_lend(bulk->region, path->rail);
    part->piece.report.connection = path->connection;
    if (bulk->is_incoming)
        dcd_path_on_pulled(path, size);
    return part;
}

void dcd_part_free(struct dcd_part *part) {
    struct dcd_path *path = part->path;
    dcp_list_remove(&part->link);
    dcp_list_remove(&part->in_path);
    if (path && part->bulk->is_incoming)
        path->backlog -= part->piece.size;
    free(part);
}

bool dcd_part_take_back(struct dcd_part *part) {
    if (part->path)
        return dcd_rail_take_back(part->piece.rail, &part->piece);
    if (dcp_list_empty(&part->in_path))
        dcd_index_remove(&part->bulk->neighbour->asked, &part->piece.by_cookie);
    return true;
}

/* Registrations that nobody uses may be what is in the way. */
static void make_room(struct dcd_fabric *fabric, const struct dcd_report *report) {
    uint64_t now = dcd_fabric_now_ms(fabric);
    dcd_regions_drop_idle(&fabric->regions, UINT64_MAX);
    if (now < fabric->quiet_until_ms)
        return;
    fabric->quiet_until_ms = now + QUIET_AFTER_WARNING_MS;
    dcd_log(DCD_WARNING, "rail %s: %s", fabric->ports[report->rail].name, report->failure);
}

void dcd_bulks_on_report(struct dcd_fabric *fabric, const struct dcd_report *report) {
    struct dcd_path *path = &fabric->neighbours[report->host]->paths[report->rail];
    struct dcd_part *part = (struct dcd_part *)report->piece;
    if (report->is_unregistered)
        make_room(fabric, report);
    else if (report->failure && report->connection == path->connection)
        dcd_path_on_error(path, report->failure);
    if (!part)
        return;
    if (!report->failure) {
        dcd_path_on_success(path, part->bulk->is_incoming ? part->piece.size : 0, report->time);
        *(part->bulk->is_incoming ? &path->received : &path->sent) +=
            part->bulk->is_probe ? 0 : part->piece.size;
    }
    if (part->bulk->is_incoming)
        dcd_part_on_received(part, report);
    else
        dcd_part_on_sent(part, report);
}

/* ---- Cancelling */

void dcd_bulk_give_up(struct dcd_bulk *bulk) {
    if (bulk->state == DCD_BULK_CANCELLED)
        return;
    bulk->state = DCD_BULK_CANCELLED;
    DCP_EACH (struct dcd_part, part, &bulk->parts)
        if (dcd_part_take_back(part))
            dcd_part_free(part);
    dcd_bulks_ask(bulk->neighbour);
}

void dcd_fabric_cancel(struct dcd_transfer *transfer) {
    struct dcd_bulk *bulk = transfer->bulk;
    if (bulk->state == DCD_BULK_UNDER_WAY)
        dcd_bulk_tell(bulk, bulk->is_incoming ? DCD_NOTE_DONE : DCD_NOTE_WITHDRAW, 0);
    dcd_bulk_give_up(bulk);
    dcd_bulk_end_if_over(bulk);
}

void dcd_bulks_abandon(struct dcd_neighbour *neighbour) {
    bool took_notes = neighbour->takes_notes;
    neighbour->takes_notes = false;
    DCP_EACH (struct dcd_bulk, bulk, &neighbour->bulks) {
        dcd_bulk_give_up(bulk);
        dcd_bulk_end_if_over(bulk);
    }
    neighbour->takes_notes = took_notes;
}

uint32_t dcd_bulks_tick(struct dcd_neighbour *neighbour) {
    uint32_t rails = 0;
    DCP_EACH (struct dcd_bulk, bulk, &neighbour->bulks) {
        if (bulk->state != DCD_BULK_CANCELLED || (bulk->cancelled_ms += DCD_TICK_MS) <= GRACE_MS)
            continue;
        DCP_EACH (const struct dcd_part, part, &bulk->parts)
            if (part->piece.report.connection == part->path->connection)
                rails |= 1U << part->path->rail;
    }
    return rails;
}
