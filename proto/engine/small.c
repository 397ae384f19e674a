#include "proto/engine/small.h"

#include "proto/base/types.h"
#include "proto/plan/agreement.h"

bool dcp_small_applies(const struct dcp_channel *channel, uint64_t sequence,
                       const struct dcp_signature *signature) {
    for (uint32_t seat = 0; seat < channel->board.seat_count; seat++) {
        const struct dcp_slot *slot = dcp_board_slot(&channel->board, seat, sequence);
        if (!(slot->flags & DCP_SMALL) || !dcp_signatures_equal(&slot->signature, signature))
            return false;
    }
    return true;
}

void dcp_small_run(const struct dcp_channel *channel, uint64_t sequence, uint32_t seat,
                   const struct dcp_record *record, char *out) {
    const struct dcp_signature *signature = &record->signature;
    const struct dcp_kind *kind = dcp_kind(signature->kind);
    if (!record->buffers[DCP_OUT] || !signature->count)
        return;
    /* On one node, seats are ranks. */
    bool rooted = kind->holders[DCP_IN] == DCP_ROOT;
    uint32_t senders = rooted ? 1 : channel->board.seat_count;
    struct dcp_place places[DCP_MAX_SEATS + 1];
    for (uint32_t i = 0; i < senders; i++)
        places[i] = (struct dcp_place){
            dcp_board_slot(&channel->board, rooted ? signature->root : i, sequence)->payload, NULL,
            kind->many[DCP_IN] ? seat * signature->count : 0, DCP_ON_HOST};

    const struct dcp_box *box = &dcp_record_buffers(record, DCP_OUT)->box;
    struct dcp_place target = {out, box->ndim ? box : NULL, 0, DCP_ON_HOST};
    struct dcp_work work = {
        .fold = {signature->type, signature->type, signature->reduction, .divisor = senders},
        .count = signature->count,
        .sources = senders,
        .targets = 1,
        .places = places};
    if (kind->reduces) {
        places[senders] = target;
        dcp_work_run(&work);
        return;
    }
    for (uint32_t i = 0; i < senders; i++, target.start += signature->count) {
        struct dcp_place pair[] = {places[i], target};
        work.sources = 1;
        work.places = pair;
        dcp_work_run(&work);
    }
}
