/* The receiver's side of a bulk. */
#include "daemon/fabric/bulk.h"
#include "daemon/fabric/paths.h"
#include "daemon/fabric/probe.h"

#define SMALLEST_PIECE (64 * DCP_KIB)
/* A TCP piece fits one of UCX's segments, or UCX would assemble it in a buffer of its own. */
#define LARGEST_TCP_PIECE (252 * DCP_KIB)
#define LARGEST_RDMA_PIECE (2 * DCP_MIB)
#define MOST_FAILURES 4 /* of a piece on the rails. A failure to register counts twice */
#define MOST_ASKED 4    /* pieces as notes, each of which the sender's loop copies */

/* Even pieces, and as many for each rail. */
static size_t piece_size(const struct dcd_fabric *fabric, uint32_t rails, size_t size) {
    uint64_t largest = rails & fabric->rdma_rails ? LARGEST_RDMA_PIECE : LARGEST_TCP_PIECE;
    uint64_t width =
        dcp_max(dcp_min((uint64_t)__builtin_popcount(rails), size / SMALLEST_PIECE), 1);
    return dcp_round_up(dcp_divide_up(size, dcp_round_up(dcp_divide_up(size, largest), width)), 64);
}

static size_t offset_of(const struct dcd_part *part) {
    return (size_t)(part->piece.payload - (char *)part->bulk->transfer->payload);
}

static struct dcd_wanted wanted_for(const struct dcd_part *part) {
    return (struct dcd_wanted){.cookie = part->piece.cookie,
                               .offset = offset_of(part),
                               .size = part->piece.size,
                               .generation = part->path ? part->path->generation : 0,
                               .rail = part->path ? (uint8_t)part->path->rail : DCD_NO_RAIL};
}

static void send_pull(const struct dcd_bulk *bulk, const struct dcd_wanted *wanted, size_t count) {
    dcd_note_send(bulk->neighbour,
                  (struct dcd_note){.type = DCD_NOTE_PULL,
                                    .flags = bulk->transfer->memory.enter ? DCD_NOTE_ON_DEVICE : 0,
                                    .id = bulk->by_id.key},
                  wanted, count * sizeof *wanted);
}

void dcd_bulks_ask(struct dcd_neighbour *neighbour) {
    while (neighbour->asked.count < MOST_ASKED && !dcp_list_empty(&neighbour->unasked)) {
        struct dcd_part *part = DCP_CONTAINER(neighbour->unasked.next, struct dcd_part, in_path);
        struct dcd_wanted wanted = wanted_for(part);
        dcp_list_remove(&part->in_path);
        dcd_index_add(&neighbour->asked, &part->piece.by_cookie, part->piece.cookie);
        send_pull(part->bulk, &wanted, 1);
    }
}

/* With no rails, as notes. */
static void pull(struct dcd_bulk *bulk, uint32_t rails, size_t offset, size_t end,
                 unsigned failures) {
    struct dcd_neighbour *neighbour = bulk->neighbour;
    struct dcd_fabric *fabric = neighbour->fabric;
    struct dcd_wanted wanted[DCD_MOST_WANTED];
    for (size_t count = 0, size = piece_size(fabric, rails, end - offset); offset < end;) {
        struct dcd_path *path = rails ? dcd_paths_soonest(neighbour, rails, size) : NULL;
        struct dcd_part *part =
            dcd_part_create(bulk, path, ++fabric->last_id, offset, dcp_min(size, end - offset));
        if (!part)
            return;
        part->failures = failures;
        offset += part->piece.size;
        if (!path)
            continue;
        wanted[count++] = wanted_for(part);
        dcd_rail_expect(fabric->rails[path->rail], &part->piece);
        if (count == DCD_MOST_WANTED || offset == end) {
            send_pull(bulk, wanted, count);
            count = 0;
        }
    }
    dcd_bulks_ask(neighbour);
}

/* Notes cannot carry device memory, so that tries even the rails that are avoided. */
static uint32_t choose_rails(const struct dcd_bulk *bulk) {
    if (bulk->is_probe)
        return bulk->their_rails;
    uint32_t rails =
        dcd_paths_choose(bulk->neighbour, bulk->transfer->memory.rails, bulk->their_rails);
    return rails || !bulk->touches_device ? rails : bulk->neighbour->rails;
}

static void fail(struct dcd_bulk *bulk, const char *rail, const char *trouble) {
    bulk->transfer->rail = rail;
    bulk->transfer->trouble = trouble;
    dcd_bulk_tell(bulk, DCD_NOTE_DONE, DCD_NOTE_FAILED);
    dcd_bulk_give_up(bulk);
}

static void count_arrival(struct dcd_bulk *bulk, size_t size) {
    bulk->missing -= size;
    if (bulk->missing)
        return;
    bulk->state = DCD_BULK_DELIVERED;
    dcd_bulk_tell(bulk, DCD_NOTE_DONE, 0);
}

void dcd_fabric_accept(struct dcd_transfer *transfer) {
    struct dcd_bulk *bulk = transfer->bulk;
    bulk->touches_device |= transfer->memory.enter != NULL;
    bulk->missing = transfer->size;
    uint32_t rails = choose_rails(bulk);
    if (!transfer->size)
        count_arrival(bulk, 0);
    else if (rails || !bulk->touches_device)
        pull(bulk, rails, 0, transfer->size, 0);
    else
        fail(bulk, dcd_fabric_main_rail(bulk->neighbour->fabric, bulk->neighbour->host),
             "it cannot carry device memory");
    dcd_bulk_end_if_over(bulk);
}

void dcd_bulk_on_offer(struct dcd_neighbour *neighbour, const struct dcd_note *note,
                       const void *header, size_t header_size) {
    const struct dcd_fabric_options *options = &neighbour->fabric->options;
    bool is_probe = note->flags & DCD_NOTE_PROBE;
    struct dcd_transfer *transfer =
        is_probe ? dcd_probe_arriving(neighbour, note)
                 : options->handler->arriving(options->context, header, header_size, note->size,
                                              DCD_OFFERED);
    if (!transfer) {
        dcd_note_send(neighbour,
                      (struct dcd_note){.type = DCD_NOTE_DONE,
                                        .flags = is_probe ? DCD_NOTE_FAILED : 0,
                                        .id = note->id},
                      NULL, 0);
        return;
    }
    neighbour->received += is_probe ? 0 : note->size;
    struct dcd_bulk *bulk = dcd_bulk_create(neighbour, transfer, true, note->id);
    if (!bulk)
        return;
    bulk->is_probe = is_probe;
    bulk->touches_device = note->flags & DCD_NOTE_ON_DEVICE;
    bulk->their_rails = note->rails;
    if (transfer->payload)
        dcd_fabric_accept(transfer);
}

/* ---- The end of a part */

static void pull_again(struct dcd_part *part, const struct dcd_report *report) {
    struct dcd_bulk *bulk = part->bulk;
    const struct dcd_path *path = part->path;
    size_t offset = offset_of(part), end = offset + part->piece.size;
    unsigned failures = part->failures + 1 + report->is_unregistered;
    dcd_part_free(part);
    uint32_t rails = failures < MOST_FAILURES ? choose_rails(bulk) : 0;
    if (bulk->is_probe || (bulk->touches_device && !rails))
        fail(bulk, bulk->neighbour->fabric->ports[path->rail].name,
             path->trouble && !report->is_unregistered ? path->trouble : report->failure);
    else
        pull(bulk, rails, offset, end, failures);
}

void dcd_part_on_received(struct dcd_part *part, const struct dcd_report *report) {
    struct dcd_bulk *bulk = part->bulk;
    size_t size = part->piece.size;
    if (bulk->state == DCD_BULK_UNDER_WAY && report->failure) {
        pull_again(part, report);
    } else {
        dcd_part_free(part);
        if (bulk->state == DCD_BULK_UNDER_WAY)
            count_arrival(bulk, size);
    }
    dcd_bulk_end_if_over(bulk);
}

static void on_piece_copied(struct dcd_am *am, const char *failure) {
    (void)failure;
    struct dcd_part *part = DCP_CONTAINER(am, struct dcd_part, piece.am);
    struct dcd_neighbour *neighbour = part->bulk->neighbour;
    dcd_part_on_received(part, &(struct dcd_report){0});
    dcd_bulks_ask(neighbour);
}

struct dcd_am *dcd_bulk_on_piece(struct dcd_neighbour *neighbour, uint64_t cookie, size_t size) {
    struct dcd_part *part =
        DCD_LOOK_UP(&neighbour->asked, cookie, struct dcd_part, piece.by_cookie);
    if (!part || size != part->piece.size)
        return NULL;
    dcd_part_take_back(part);
    part->piece.am = (struct dcd_am){.done = on_piece_copied,
                                     .host = neighbour->host,
                                     .payload = part->piece.payload,
                                     .size = size};
    return &part->piece.am;
}

void dcd_bulk_on_unable(struct dcd_bulk *bulk, uint64_t cookie) {
    static const struct dcd_report report = {
        .failure = "the other node's adapter cannot register the memory", .is_unregistered = true};
    DCP_EACH (struct dcd_part, part, &bulk->parts) {
        if (part->piece.cookie == cookie && part->path && dcd_part_take_back(part)) {
            dcd_part_on_received(part, &report);
            return;
        }
    }
}

/* Ending one part may free others, and may add new ones to the path. */
void dcd_bulks_on_closed(struct dcd_path *path) {
    static const struct dcd_report report = {.failure = "its connection was closed"};
    struct dcp_list old;
    dcp_list_init(&old);
    dcp_list_move_all(&old, &path->parts);
    while (!dcp_list_empty(&old)) {
        struct dcd_part *part = DCP_CONTAINER(old.next, struct dcd_part, in_path);
        dcp_list_remove(&part->in_path);
        dcp_list_append(&path->parts, &part->in_path);
        if (dcd_part_take_back(part))
            dcd_part_on_received(part, &report);
    }
}
