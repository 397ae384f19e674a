#include "proto/shm/board.h"

#include "proto/schedule/room.h"

#define SCRATCH_ALIGNMENT (64 * DCP_KIB) /* a page on every processor */
#define SMALLEST_SCRATCH (8 * DCP_MIB)   /* whose regions still hold an eager operation */
#define COLLECTIVE_DEPTH 8

/* A pair's board leaves out what only collectives need, so that it fits DCP_PAIR_SIZE. */
#define PAIR_SLOT_SIZE (5 * DCP_LINE)
#define PAIR_PLAN_PIECE (12 * DCP_LINE)

static_assert(offsetof(struct dcp_slot, grant) + sizeof(struct dcp_grant) <= DCP_LINE &&
                  DCP_LINE + offsetof(struct dcp_slot_body, record) + sizeof(struct dcp_record) +
                          sizeof(struct dcp_buffer) <=
                      PAIR_SLOT_SIZE,
              "a pair's slot has room for a grant, and for a record with one buffer");
static_assert(sizeof(struct dcp_ring) + DCP_LINE + 3 * sizeof(struct dcp_cursor) +
                      DCP_PAIR_DEPTH * (3 * PAIR_SLOT_SIZE + PAIR_PLAN_PIECE) <=
                  DCP_PAIR_SIZE,
              "two ranks and the daemon fit a pair's board");

/* The offsets of a board's parts. */
struct layout {
    uint64_t cursors, slots, recorders, plans, payloads, directory, executor, sites, scratch;
};

static bool is_small_pair(const struct dcp_board *board) {
    return board->slot_size == PAIR_SLOT_SIZE;
}

static uint64_t directory_size(const struct dcp_board *board, uint32_t ranks) {
    return sizeof(struct dcp_directory) + board->local_ranks * sizeof(struct dcp_inbox) +
           (board->local_ranks + 1) * dcp_rank_set_words(ranks) * sizeof(uint64_t);
}

static struct layout lay_out(const struct dcp_board *board, uint32_t ranks) {
    uint64_t executors = board->local_ranks + 1, slots = (uint64_t)board->depth;
    uint64_t header = sizeof(struct dcp_board_header) + ranks * sizeof(uint32_t);
    struct layout at = {.cursors =
                            is_small_pair(board) ? DCP_LINE : dcp_round_up(header, DCP_LINE)};
    at.slots = at.cursors + executors * sizeof(struct dcp_cursor);
    at.recorders = at.slots + executors * slots * board->slot_size;
    at.plans =
        at.recorders + (is_small_pair(board) ? 0 : board->local_ranks * sizeof *board->recorders);
    at.payloads = dcp_round_up(at.plans + slots * board->plan_piece, DCP_LINE);
    at.directory = at.payloads + board->local_ranks * slots * board->long_payload;
    at.executor = at.directory + (board->depth ? 0 : directory_size(board, ranks));
    at.sites = dcp_round_up(
        at.executor + (board->has_executor ? dcp_executor_size(board->local_ranks) : 0), DCP_LINE);
    at.scratch =
        dcp_round_up(at.sites + (board->has_sites ? board->local_ranks * sizeof *board->sites : 0),
                     SCRATCH_ALIGNMENT);
    return at;
}

void dcp_board_measure(struct dcp_board *board, uint32_t version, uint64_t channel,
                       const struct dcp_placement *placement) {
    uint32_t ranks = placement->ranks, local_ranks = placement->local_ranks;
    *board = (struct dcp_board){.local_ranks = local_ranks,
                                .slot_size = sizeof(struct dcp_slot),
                                .body_offset = offsetof(struct dcp_slot, body),
                                .record_room = DCP_SLOT_RECORD_SIZE,
                                .inline_room = DCP_PAYLOAD_SIZE};
    if (channel == DCP_MAILBOX) {
        board->regions = DCP_MAX_DEPTH;
        board->scratch_round = DCP_MESSAGE_SCRATCH_ROUND;
    } else if (DCP_IS_PAIR(channel) && version >= 2) {
        board->depth = DCP_PAIR_DEPTH;
        board->slot_size = PAIR_SLOT_SIZE;
        board->body_offset = DCP_LINE;
        board->record_room = PAIR_SLOT_SIZE - DCP_LINE - offsetof(struct dcp_slot_body, record);
        board->inline_room = 0;
        board->plan_piece = PAIR_PLAN_PIECE;
        board->scratch_round = DCP_MESSAGE_SCRATCH_ROUND;
        return;
    } else if (DCP_IS_PAIR(channel)) {
        board->depth = board->regions = DCP_MAX_DEPTH;
        board->scratch_round = DCP_SCRATCH_ROUND / 4;
    } else {
        uint64_t share = DCP_LONG_PAYLOADS / dcp_max(ranks - 1, 1) / DCP_KIB * DCP_KIB;
        board->depth = board->regions = COLLECTIVE_DEPTH;
        board->scratch_round =
            version >= 2 ? dcp_scratch_round(placement->nodes) : DCP_SCRATCH_ROUND;
        board->has_executor = version >= 2 && channel == DCP_COLLECTIVES;
        board->plan_piece = version >= 2 ? 128 * DCP_KIB : 0;
        if (version >= 2 && ranks == local_ranks && share > DCP_PAYLOAD_SIZE)
            board->inline_room = board->long_payload = share;
    }
    board->has_sites = version >= 2;
    board->size = lay_out(board, ranks).scratch + dcp_board_scratch_size(board);
}

void dcp_board_fit(struct dcp_board *board, uint64_t size) {
    while (board->size > size && dcp_board_scratch_size(board) > SMALLEST_SCRATCH) {
        board->scratch_round /= 2;
        board->size -= dcp_board_scratch_size(board);
    }
}

void dcp_board_attach(struct dcp_board *board, uint32_t ranks, void *base) {
    struct layout at = lay_out(board, ranks);
    char *start = base;
    if (is_small_pair(board)) {
        board->ring = base;
        start += sizeof *board->ring;
    } else {
        board->recorders = (struct dcp_recorder *)(start + at.recorders);
        board->sites = board->has_sites ? (struct dcp_recorder_sites *)(start + at.sites) : NULL;
        board->scratch = start + at.scratch;
    }
    board->header = (struct dcp_board_header *)start;
    board->cursors = (struct dcp_cursor *)(start + at.cursors);
    board->slots = start + at.slots;
    board->plans = start + at.plans;
    board->payloads = start + at.payloads;
    board->executor = board->has_executor ? (struct dcp_executor *)(start + at.executor) : NULL;
    board->directory = board->depth ? NULL : (struct dcp_directory *)(start + at.directory);
}
