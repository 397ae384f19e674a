/* A bulk is a transfer over the rails.
 *
 *     sender                              receiver
 *       | -------- offer: header, size -------> |   asks the handler where it should land
 *       | <------- pull: pieces, rails -------- |   expects each piece under a fresh cookie
 *       | ======== pieces, on the rails ======> |
 *       | <------- done ----------------------- |
 *
 * So the receiver alone decides what may be written to its memory, and for how long. The sender
 * keeps the payload until it hears `done`, so a piece that fails can be pulled again, over another
 * rail or, if none works, as a note. */
#ifndef DCD_FABRIC_BULK_H
#define DCD_FABRIC_BULK_H

#include "daemon/fabric/state.h"

struct dcd_bulk {
    struct dcp_list link;
    struct dcd_index_node by_id;
    struct dcd_neighbour *neighbour;
    struct dcd_transfer *transfer;
    struct dcd_region *region;
    bool is_incoming, is_probe;
    bool touches_device;  /* at either end */
    uint32_t their_rails; /* that the sender prefers */
    struct dcp_list parts;
    size_t missing; /* bytes of an incoming one */
    /* After the first, it ends as soon as it has no parts. */
    enum {
        DCD_BULK_UNDER_WAY,
        DCD_BULK_DELIVERED,
        DCD_BULK_CANCELLED
    } state;
    uint64_t cancelled_ms;
};

/* The loop's side of a piece. */
struct dcd_part {
    struct dcd_piece piece;
    struct dcp_list link;
    struct dcp_list in_path; /* or in its neighbour's `unasked`, or else it points to itself */
    struct dcd_bulk *bulk;
    struct dcd_path *path; /* NULL for one that comes as a note */
    unsigned failures;     /* of earlier attempts at these bytes */
};

/* ---- bulk.c */

/* Both are NULL if there is no memory. The first has then ended the transfer, and both have broken
 * the connection. */
struct dcd_bulk *dcd_bulk_create(struct dcd_neighbour *neighbour, struct dcd_transfer *transfer,
                                 bool is_incoming, uint64_t id);
struct dcd_part *dcd_part_create(struct dcd_bulk *bulk, struct dcd_path *path, uint64_t cookie,
                                 size_t offset, size_t size);
void dcd_part_free(struct dcd_part *part);

/* Stops expecting a part. False if its rail will report it. */
bool dcd_part_take_back(struct dcd_part *part);

/* One that is under way, or NULL. */
struct dcd_bulk *dcd_bulk_find(const struct dcd_index *index, uint64_t id);

/* Sends a note about it that has no payload. */
void dcd_bulk_tell(const struct dcd_bulk *bulk, enum dcd_note_type type, uint16_t flags);

/* Cancels it without a word to the other end. Follow it with dcd_bulk_end_if_over. */
void dcd_bulk_give_up(struct dcd_bulk *bulk);
void dcd_bulk_end_if_over(struct dcd_bulk *bulk);

/* Ends them all, since notes would not arrive. */
void dcd_bulks_abandon(struct dcd_neighbour *neighbour);

void dcd_bulks_on_report(struct dcd_fabric *fabric, const struct dcd_report *report);

/* Every DCD_TICK_MS. Returns the rails that still have pieces of bulks that were cancelled a while
 * ago. Only a reset ends those. */
uint32_t dcd_bulks_tick(struct dcd_neighbour *neighbour);

/* ---- offer.c: the sender */

/* With `is_probe`, it takes only the one rail that its memory names. */
void dcd_bulk_offer(struct dcd_neighbour *neighbour, struct dcd_transfer *transfer,
                    size_t header_size, bool is_probe);

void dcd_bulk_on_wanted(struct dcd_bulk *bulk, const struct dcd_wanted *wanted);

/* Frees the part, and perhaps its bulk. */
void dcd_part_on_sent(struct dcd_part *part, const struct dcd_report *report);

/* ---- pull.c: the receiver */

void dcd_bulk_on_offer(struct dcd_neighbour *neighbour, const struct dcd_note *note,
                       const void *header, size_t header_size);

/* Where a piece that comes as a note should land, or NULL. */
struct dcd_am *dcd_bulk_on_piece(struct dcd_neighbour *neighbour, uint64_t cookie, size_t size);

/* The sender could not register that piece. */
void dcd_bulk_on_unable(struct dcd_bulk *bulk, uint64_t cookie);

/* Frees the part, and perhaps its bulk. */
void dcd_part_on_received(struct dcd_part *part, const struct dcd_report *report);

/* The path's connection has been closed, so what was expected over it will not come. */
void dcd_bulks_on_closed(struct dcd_path *path);

/* Pulls as notes what there is room for. */
void dcd_bulks_ask(struct dcd_neighbour *neighbour);

#endif
