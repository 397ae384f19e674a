#include "daemon/fabric/bulk.h"

#include "daemon/fabric/paths.h"
#include "daemon/fabric/probe.h"

#include <stdlib.h>

#define SMALLEST_PIECE (64 * DCP_KIB)
/* A TCP piece fits one of UCX's segments, or UCX would assemble it in a buffer of its own. */
#define LARGEST_TCP_PIECE (252 * DCP_KIB)
#define LARGEST_RDMA_PIECE (2 * DCP_MIB)
#define GRACE_MS 100      /* for the pieces of a cancelled bulk, before their connection is cut */
#define DEVICE_ATTEMPTS 3 /* on rails that are avoided, since notes cannot carry device memory */

struct dcd_bulk {
    struct dcp_list link;
    struct dcd_index_node by_id;
    struct dcd_neighbour *neighbour;
    struct dcd_transfer *transfer;
    struct dcd_region *region;
    bool is_incoming, is_probe, is_given_up;
    bool touches_device;   /* at either end */
    uint32_t their_rails;  /* that the sender prefers */
    struct dcp_list parts; /* that a rail has, or that are expected as notes */
    size_t missing;        /* bytes of an incoming one */
    unsigned attempts;
    enum {
        UNDER_WAY,
        DELIVERED,
        CANCELLED
    } state; /* after the first, it ends as soon as it has no parts */
    uint64_t cancelled_ms;
};

/* The loop's side of a piece. */
struct part {
    struct dcd_piece piece;
    struct dcp_list link, in_path;
    struct dcd_bulk *bulk;
    struct dcd_path *path; /* NULL for one that comes as a note */
};

static struct dcd_fabric *fabric_of(const struct dcd_bulk *bulk) {
    return bulk->neighbour->fabric;
}

static void tell(const struct dcd_bulk *bulk, enum dcd_note_type type, uint16_t flags) {
    dcd_note_send(bulk->neighbour,
                  (struct dcd_note){.type = type, .flags = flags, .id = bulk->by_id.key}, NULL, 0);
}

static void break_for_memory(const struct dcd_neighbour *neighbour) {
    struct dcd_fabric *fabric = neighbour->fabric;
    dcd_fabric_break(fabric, neighbour->host, fabric->main_rail, "the daemon is out of memory");
}

/* ---- Beginning and ending */

static struct dcd_index *index_of(const struct dcd_bulk *bulk) {
    return bulk->is_incoming ? &bulk->neighbour->incoming : &bulk->neighbour->outgoing;
}

/* NULL once it has ended the transfer. */
static struct dcd_bulk *create_bulk(struct dcd_neighbour *neighbour, struct dcd_transfer *transfer,
                                    bool is_incoming, uint64_t id) {
    struct dcd_bulk *bulk = transfer->bulk = malloc(sizeof *bulk);
    dcd_transfer_begin(transfer);
    if (!bulk) {
        break_for_memory(neighbour);
        dcd_transfer_end(transfer, false);
        return NULL;
    }
    *bulk =
        (struct dcd_bulk){.neighbour = neighbour, .transfer = transfer, .is_incoming = is_incoming};
    dcp_list_init(&bulk->parts);
    dcd_index_add(index_of(bulk), &bulk->by_id, id);
    dcp_list_append(&neighbour->bulks, &bulk->link);
    dcd_neighbour_update(neighbour);
    return bulk;
}

static void end_if_over(struct dcd_bulk *bulk) {
    if (bulk->state == UNDER_WAY || !dcp_list_empty(&bulk->parts))
        return;
    struct dcd_fabric *fabric = fabric_of(bulk);
    if (bulk->region)
        dcd_region_give(&fabric->regions, bulk->region, dcd_fabric_now_ms(fabric));
    dcd_index_remove(index_of(bulk), &bulk->by_id);
    dcp_list_remove(&bulk->link);
    dcd_neighbour_update(bulk->neighbour);
    bulk->transfer->bulk = NULL;
    dcd_transfer_end(bulk->transfer, bulk->state == DELIVERED);
    free(bulk);
}

/* NULL if there is no memory. */
static struct part *create_part(struct dcd_bulk *bulk, struct dcd_path *path, uint64_t cookie,
                                size_t offset, size_t size) {
    const struct dcd_transfer *transfer = bulk->transfer;
    if (!bulk->region)
        bulk->region = dcd_region_take(&fabric_of(bulk)->regions, &transfer->memory,
                                       transfer->payload, transfer->size);
    struct part *part = bulk->region ? malloc(sizeof *part) : NULL;
    if (!part) {
        break_for_memory(bulk->neighbour);
        return NULL;
    }
    *part = (struct part){.piece = {.report.host = bulk->neighbour->host,
                                    .cookie = cookie,
                                    .payload = (char *)transfer->payload + offset,
                                    .size = size,
                                    .region = bulk->region,
                                    .is_discarded = bulk->is_probe},
                          .bulk = bulk,
                          .path = path};
    dcp_list_append(&bulk->parts, &part->link);
    if (!path)
        return part;
    dcd_path_open(path);
    dcd_region_lend(bulk->region, path->rail);
    part->piece.report.connection = path->connection;
    if (dcp_list_empty(&path->parts))
        path->quiet_ms = 0;
    dcp_list_append(&path->parts, &part->in_path);
    path->backlog += bulk->is_incoming ? size : 0;
    return part;
}

static void free_part(struct part *part) {
    dcp_list_remove(&part->link);
    if (part->path) {
        dcp_list_remove(&part->in_path);
        part->path->backlog -= part->bulk->is_incoming ? part->piece.size : 0;
    }
    free(part);
}

/* False if its rail will report it. */
static bool take_back(struct part *part) {
    if (part->path)
        return dcd_rail_take_back(part->piece.rail, &part->piece);
    dcd_index_remove(&part->bulk->neighbour->without_rail, &part->piece.by_cookie);
    return true;
}

/* Follow it with end_if_over. */
static void give_up(struct dcd_bulk *bulk) {
    if (bulk->is_given_up)
        return;
    bulk->is_given_up = true;
    bulk->state = CANCELLED;
    DCP_EACH (struct part, part, &bulk->parts)
        if (take_back(part))
            free_part(part);
}

void dcd_fabric_cancel(struct dcd_transfer *transfer) {
    struct dcd_bulk *bulk = transfer->bulk;
    if (bulk->state == UNDER_WAY)
        tell(bulk, bulk->is_incoming ? DCD_NOTE_DONE : DCD_NOTE_WITHDRAW, 0);
    give_up(bulk);
    end_if_over(bulk);
}

void dcd_bulks_abandon(struct dcd_neighbour *neighbour) {
    DCP_EACH (struct dcd_bulk, bulk, &neighbour->bulks) {
        give_up(bulk);
        end_if_over(bulk);
    }
}

/* ---- Receiving */

/* Even pieces, and as many for each rail. */
static size_t piece_size(const struct dcd_fabric *fabric, uint32_t rails, size_t size) {
    uint64_t largest = rails & fabric->rdma_rails ? LARGEST_RDMA_PIECE : LARGEST_TCP_PIECE;
    uint64_t width =
        dcp_max(dcp_min((uint64_t)__builtin_popcount(rails), size / SMALLEST_PIECE), 1);
    return dcp_round_up(dcp_divide_up(size, dcp_round_up(dcp_divide_up(size, largest), width)), 64);
}

static void pull_over(struct dcd_bulk *bulk, uint32_t rails, size_t offset, size_t end) {
    struct dcd_neighbour *neighbour = bulk->neighbour;
    struct dcd_fabric *fabric = neighbour->fabric;
    struct dcd_note note = {.type = DCD_NOTE_PULL,
                            .flags = bulk->transfer->memory.enter ? DCD_NOTE_ON_DEVICE : 0,
                            .id = bulk->by_id.key};
    struct dcd_wanted wanted[DCD_MOST_WANTED];
    for (size_t count = 0, size = piece_size(fabric, rails, end - offset); offset < end;) {
        struct dcd_path *path = rails ? dcd_paths_least_busy(neighbour, rails) : NULL;
        struct part *part =
            create_part(bulk, path, ++fabric->last_id, offset, dcp_min(size, end - offset));
        if (!part)
            return;
        wanted[count++] = (struct dcd_wanted){.cookie = part->piece.cookie,
                                              .offset = offset,
                                              .size = part->piece.size,
                                              .generation = path ? path->generation : 0,
                                              .rail = path ? (uint8_t)path->rail : DCD_NO_RAIL};
        offset += part->piece.size;
        if (path)
            dcd_rail_expect(fabric->rails[path->rail], &part->piece);
        else
            dcd_index_add(&neighbour->without_rail, &part->piece.by_cookie, part->piece.cookie);
        if (count == DCD_MOST_WANTED || offset == end) {
            dcd_note_send(neighbour, note, wanted, count * sizeof *wanted);
            count = 0;
        }
    }
}

/* The reset that follows ends the bulk at both ends. */
static void break_for_rails(const struct dcd_neighbour *neighbour) {
    struct dcd_fabric *fabric = neighbour->fabric;
    const struct dcd_path *path =
        neighbour->rails ? &neighbour->paths[__builtin_ctz(neighbour->rails)] : NULL;
    if (path && path->trouble)
        dcd_fabric_break(fabric, neighbour->host, fabric->ports[path->rail].name, path->trouble);
    else
        dcd_fabric_break(fabric, neighbour->host, fabric->main_rail,
                         "it cannot carry device memory");
}

static void pull(struct dcd_bulk *bulk, size_t offset, size_t size) {
    struct dcd_neighbour *neighbour = bulk->neighbour;
    uint32_t rails = bulk->is_probe ? bulk->their_rails
                                    : dcd_paths_choose(neighbour, bulk->transfer->memory.rails,
                                                       bulk->their_rails);
    if (!rails && bulk->touches_device && bulk->attempts++ < DEVICE_ATTEMPTS)
        rails = neighbour->rails;
    if (rails || !bulk->touches_device)
        pull_over(bulk, rails, offset, offset + size);
    else
        break_for_rails(neighbour);
}

static void note_arrival(struct dcd_bulk *bulk, size_t size) {
    bulk->missing -= size;
    if (bulk->missing)
        return;
    bulk->state = DELIVERED;
    tell(bulk, DCD_NOTE_DONE, 0);
}

void dcd_fabric_accept(struct dcd_transfer *transfer) {
    struct dcd_bulk *bulk = transfer->bulk;
    bulk->touches_device |= transfer->memory.enter != NULL;
    bulk->missing = transfer->size;
    if (transfer->size)
        pull(bulk, 0, transfer->size);
    else
        note_arrival(bulk, 0);
    end_if_over(bulk);
}

static void on_offer(struct dcd_neighbour *neighbour, const struct dcd_note *note,
                     const void *header, size_t header_size) {
    struct dcd_fabric *fabric = neighbour->fabric;
    bool is_probe = note->flags & DCD_NOTE_PROBE;
    struct dcd_transfer *transfer =
        is_probe ? dcd_probe_arriving(neighbour, note)
                 : fabric->options.handler->arriving(fabric->options.context, header, header_size,
                                                     note->size, DCD_OFFERED);
    if (!transfer) {
        dcd_note_send(neighbour,
                      (struct dcd_note){.type = DCD_NOTE_DONE,
                                        .flags = is_probe ? DCD_NOTE_FAILED : 0,
                                        .id = note->id},
                      NULL, 0);
        return;
    }
    neighbour->received += is_probe ? 0 : note->size;
    struct dcd_bulk *bulk = create_bulk(neighbour, transfer, true, note->id);
    if (!bulk)
        return;
    bulk->is_probe = is_probe;
    bulk->touches_device = note->flags & DCD_NOTE_ON_DEVICE;
    bulk->their_rails = note->rails;
    if (transfer->payload)
        dcd_fabric_accept(transfer);
}

/* Frees the part, and perhaps its bulk. */
static void end_part(struct part *part, bool ok) {
    struct dcd_bulk *bulk = part->bulk;
    size_t offset = (size_t)(part->piece.payload - (char *)bulk->transfer->payload);
    size_t size = part->piece.size;
    if (ok && part->path && !bulk->is_probe)
        *(bulk->is_incoming ? &part->path->received : &part->path->sent) += size;
    free_part(part);
    if (bulk->is_incoming && bulk->state == UNDER_WAY) {
        if (ok) {
            note_arrival(bulk, size);
        } else if (bulk->is_probe) {
            tell(bulk, DCD_NOTE_DONE, DCD_NOTE_FAILED);
            bulk->state = CANCELLED; /* its other parts fail with the same connection */
        } else {
            pull(bulk, offset, size);
        }
    }
    end_if_over(bulk);
}

static void on_piece_copied(struct dcd_am *am, const char *failure) {
    end_part(DCP_CONTAINER(am, struct part, piece.am), !failure);
}

static struct dcd_am *on_piece(struct dcd_neighbour *neighbour, uint64_t cookie, size_t size) {
    struct part *part = DCD_LOOK_UP(&neighbour->without_rail, cookie, struct part, piece.by_cookie);
    if (!part || size != part->piece.size)
        return NULL;
    take_back(part);
    part->piece.am = (struct dcd_am){.done = on_piece_copied,
                                     .host = neighbour->host,
                                     .payload = part->piece.payload,
                                     .size = size};
    return &part->piece.am;
}

void dcd_bulks_on_closed(struct dcd_path *path) {
    struct dcp_list lost;
    dcp_list_init(&lost);
    for (struct dcp_list *link = path->parts.next, *next; link != &path->parts; link = next) {
        next = link->next;
        if (take_back(DCP_CONTAINER(link, struct part, in_path))) {
            dcp_list_remove(link);
            dcp_list_append(&lost, link);
        }
    }
    while (!dcp_list_empty(&lost))
        end_part(DCP_CONTAINER(lost.next, struct part, in_path), false);
}

void dcd_bulks_on_report(struct dcd_fabric *fabric, const struct dcd_report *report) {
    struct dcd_path *path = &fabric->neighbours[report->host]->paths[report->rail];
    /* An idle connection that breaks is no fault of the rail: its peer may just have closed it. */
    if (report->failure && report->connection == path->connection)
        dcd_path_reset(path, dcp_list_empty(&path->parts) ? NULL : report->failure);
    if (!report->piece)
        return;
    path->quiet_ms = 0;
    end_part((struct part *)report->piece, !report->failure);
}

/* ---- Sending */

void dcd_bulk_offer(struct dcd_neighbour *neighbour, struct dcd_transfer *transfer,
                    size_t header_size, bool is_probe) {
    struct dcd_bulk *bulk = create_bulk(neighbour, transfer, false, ++neighbour->fabric->last_id);
    if (!bulk)
        return;
    if (!neighbour->takes_notes) {
        bulk->state = CANCELLED;
        end_if_over(bulk);
        return;
    }
    bulk->is_probe = is_probe;
    bulk->touches_device = transfer->memory.enter != NULL;
    dcd_note_send(neighbour,
                  (struct dcd_note){.type = DCD_NOTE_OFFER,
                                    .flags = (is_probe ? DCD_NOTE_PROBE : 0) |
                                             (bulk->touches_device ? DCD_NOTE_ON_DEVICE : 0),
                                    .id = bulk->by_id.key,
                                    .size = transfer->size,
                                    .rails = transfer->memory.rails},
                  transfer->header, header_size);
}

static bool has_rail(const struct dcd_neighbour *neighbour, unsigned rail) {
    return rail < DCD_MAX_RAILS && neighbour->rails >> rail & 1;
}

/* Over TCP a piece goes at once, since its place is ready. UCX would copy an eager one out of a
 * device on the rail's thread, and wait for that. */
static void send_wanted(struct dcd_bulk *bulk, const struct dcd_wanted *wanted) {
    struct dcd_neighbour *neighbour = bulk->neighbour;
    const struct dcd_transfer *transfer = bulk->transfer;
    if (!wanted->size || !dcp_within(wanted->offset, wanted->size, transfer->size))
        return;
    if (wanted->rail == DCD_NO_RAIL && !transfer->memory.enter)
        dcd_note_send(neighbour, (struct dcd_note){.type = DCD_NOTE_PIECE, .id = wanted->cookie},
                      (char *)transfer->payload + wanted->offset, wanted->size);
    if (!has_rail(neighbour, wanted->rail))
        return;
    struct dcd_path *path = &neighbour->paths[wanted->rail];
    struct part *part = dcd_path_follow(path, wanted->generation, NULL)
                            ? create_part(bulk, path, wanted->cookie, wanted->offset, wanted->size)
                            : NULL;
    if (!part)
        return;
    part->piece.is_rendezvous =
        bulk->touches_device || neighbour->fabric->rdma_rails >> path->rail & 1;
    dcd_rail_send(neighbour->fabric->rails[path->rail], &part->piece);
}

/* ---- Notes */

static struct dcd_bulk *find_bulk(const struct dcd_index *index, uint64_t id) {
    struct dcd_bulk *bulk = DCD_LOOK_UP(index, id, struct dcd_bulk, by_id);
    return bulk && bulk->state == UNDER_WAY ? bulk : NULL;
}

static void on_note_copied(struct dcd_am *am, const char *failure) {
    (void)failure;
    struct dcd_fabric *fabric = DCP_CONTAINER(am, struct dcd_fabric, arrived.am);
    const struct dcd_note *note = &fabric->arrived.note;
    struct dcd_neighbour *neighbour = fabric->neighbours[note->host];
    struct dcd_bulk *bulk = NULL;
    unsigned rail = (unsigned)__builtin_ffs((int)note->rails) - 1;
    bool failed = note->flags & DCD_NOTE_FAILED;
    if (note->type == DCD_NOTE_OFFER) {
        on_offer(neighbour, note, fabric->arrived.header, am->size);
    } else if (note->type == DCD_NOTE_PULL && (bulk = find_bulk(&neighbour->outgoing, note->id))) {
        bulk->touches_device |= note->flags & DCD_NOTE_ON_DEVICE;
        for (size_t i = 0; i < am->size / sizeof(struct dcd_wanted); i++)
            send_wanted(bulk, &fabric->arrived.wanted[i]);
    } else if (note->type == DCD_NOTE_DONE && (bulk = find_bulk(&neighbour->outgoing, note->id))) {
        bulk->state = failed ? CANCELLED : DELIVERED;
        end_if_over(bulk);
    } else if (note->type == DCD_NOTE_WITHDRAW &&
               (bulk = find_bulk(&neighbour->incoming, note->id))) {
        give_up(bulk);
        end_if_over(bulk);
    } else if (note->type == DCD_NOTE_RESET && has_rail(neighbour, rail)) {
        dcd_path_follow(&neighbour->paths[rail], note->id, failed ? "so that node reports" : NULL);
    } else if (note->type == DCD_NOTE_PING) {
        dcd_note_send(neighbour, (struct dcd_note){.type = DCD_NOTE_PONG}, NULL, 0);
    }
}

struct dcd_am *dcd_bulks_on_note(struct dcd_fabric *fabric, const struct dcd_note *note,
                                 size_t size) {
    struct dcd_neighbour *neighbour =
        note->host < DCP_MAX_NODES ? fabric->neighbours[note->host] : NULL;
    if (!neighbour || !neighbour->takes_notes)
        return NULL;
    dcd_neighbour_is_alive(neighbour);
    if (note->type == DCD_NOTE_PIECE)
        return on_piece(neighbour, note->id, size);
    if (size > sizeof fabric->arrived.wanted)
        return NULL;
    fabric->arrived.note = *note;
    fabric->arrived.am = (struct dcd_am){.done = on_note_copied,
                                         .host = note->host,
                                         .payload = fabric->arrived.wanted,
                                         .size = size};
    return &fabric->arrived.am;
}

/* ---- Time */

uint32_t dcd_bulks_tick(struct dcd_neighbour *neighbour) {
    uint32_t rails = 0;
    DCP_EACH (struct dcd_bulk, bulk, &neighbour->bulks) {
        if (bulk->state != CANCELLED || (bulk->cancelled_ms += DCD_TICK_MS) <= GRACE_MS)
            continue;
        DCP_EACH (const struct part, part, &bulk->parts)
            if (part->path && part->piece.report.connection == part->path->connection)
                rails |= 1U << part->path->rail;
    }
    return rails;
}
