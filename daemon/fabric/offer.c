/* The sender's side of a bulk. */
#include "daemon/fabric/bulk.h"
#include "daemon/fabric/paths.h"

void dcd_bulk_offer(struct dcd_neighbour *neighbour, struct dcd_transfer *transfer,
                    size_t header_size, bool is_probe) {
    struct dcd_bulk *bulk =
        dcd_bulk_create(neighbour, transfer, false, ++neighbour->fabric->last_id);
    if (!bulk)
        return;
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
    if (!neighbour->takes_notes)
        dcd_fabric_cancel(transfer);
}

/* Over TCP a piece goes at once, since its place is ready. But UCX would copy such an eager one out
 * of a device on the rail's thread, and wait for that. */
void dcd_bulk_on_wanted(struct dcd_bulk *bulk, const struct dcd_wanted *wanted) {
    struct dcd_neighbour *neighbour = bulk->neighbour;
    const struct dcd_transfer *transfer = bulk->transfer;
    if (!wanted->size || !dcp_within(wanted->offset, wanted->size, transfer->size))
        return;
    if (wanted->rail == DCD_NO_RAIL && !transfer->memory.enter)
        dcd_note_send(neighbour, (struct dcd_note){.type = DCD_NOTE_PIECE, .id = wanted->cookie},
                      (char *)transfer->payload + wanted->offset, wanted->size);
    struct dcd_path *path = dcd_path_find(neighbour, wanted->rail);
    struct dcd_part *part =
        path && dcd_path_follow(path, wanted->generation, NULL)
            ? dcd_part_create(bulk, path, wanted->cookie, wanted->offset, wanted->size)
            : NULL;
    if (!part)
        return;
    part->piece.is_rendezvous =
        bulk->touches_device || neighbour->fabric->rdma_rails >> path->rail & 1;
    dcd_rail_send(neighbour->fabric->rails[path->rail], &part->piece);
}

/* Of any other failure, the receiver hears with the reset that follows it. */
void dcd_part_on_sent(struct dcd_part *part, const struct dcd_report *report) {
    struct dcd_bulk *bulk = part->bulk;
    if (report->is_unregistered)
        dcd_note_send(bulk->neighbour,
                      (struct dcd_note){.type = DCD_NOTE_UNABLE,
                                        .id = bulk->by_id.key,
                                        .cookie = part->piece.cookie},
                      NULL, 0);
    if (report->is_unregistered && bulk->is_probe)
        bulk->transfer->trouble = report->failure;
    dcd_part_free(part);
    dcd_bulk_end_if_over(bulk);
}
