#include "proto/engine/board.h"

#define SCRATCH_ALIGNMENT (64 * DCP_KIB) /* a page on every processor */

static uint64_t seats_offset(uint32_t ranks) {
    return dcp_round_up(sizeof(struct dcp_board_header) + ranks * sizeof(uint32_t), DCP_LINE);
}

static uint64_t slots_offset(const struct dcp_board *board, uint32_t ranks) {
    return seats_offset(ranks) + (board->seat_count + 1) * sizeof(struct dcp_seat);
}

static uint64_t journals_offset(const struct dcp_board *board, uint32_t ranks) {
    uint64_t slots = (uint64_t)(board->seat_count + 1) * board->depth;
    return slots_offset(board, ranks) + slots * sizeof(struct dcp_slot);
}

static uint64_t scratch_offset(const struct dcp_board *board, uint32_t ranks) {
    return dcp_round_up(journals_offset(board, ranks) + board->seat_count * sizeof *board->journals,
                        SCRATCH_ALIGNMENT);
}

void dcp_board_measure(struct dcp_board *board, uint64_t channel, uint32_t ranks, uint32_t seats) {
    bool pair = DCP_IS_PAIR(channel);
    *board = (struct dcp_board){.seat_count = seats,
                                .depth = pair ? DCP_MAX_DEPTH : 8,
                                .scratch_round = DCP_SCRATCH_ROUND / (pair ? 4 : 1)};
    board->size = scratch_offset(board, ranks) + board->scratch_round * DCP_PIPELINE * board->depth;
}

void dcp_board_attach(struct dcp_board *board, uint32_t ranks, void *base) {
    board->header = base;
    board->seats = (struct dcp_seat *)((char *)base + seats_offset(ranks));
    board->slots = (struct dcp_slot *)((char *)base + slots_offset(board, ranks));
    board->journals = (struct dcp_journal *)((char *)base + journals_offset(board, ranks));
    board->scratch = (char *)base + scratch_offset(board, ranks);
}
