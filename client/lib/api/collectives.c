/* The named collectives on flat memory. */
#include "client/lib/api/submit.h"

#define SUBMIT(op_kind, ...)                                                                    \
    dcc_submit(&(dc_op){.size = sizeof(dc_op), .kind = (op_kind), .group = group, __VA_ARGS__}, \
               NULL, 1, stream)
#define FLAT(element_count) \
    .type = type, .count = (element_count), .in.data = (void *)in, .out.data = out

/* A NULL array of counts would otherwise be read as equal blocks of no elements. */
static dc_status require_counts(const size_t *counts, const char *call, dc_group *group, int root) {
    DCP_TRY(dcc_group_check(group));
    if (counts || root != dc_group_rank(group))
        return DC_OK;
    return dcc_refuse(dcc_invalid("the counts are NULL; give one for each rank"), call, group);
}

dc_status dc_barrier(dc_group *group, dc_stream *stream) {
    DCC_NOTE_CALLER();
    return SUBMIT(DC_OP_BARRIER, .count = 0);
}

dc_status dc_all_reduce(const void *in, void *out, size_t count, dc_type type,
                        dc_reduction reduction, dc_group *group, dc_stream *stream) {
    DCC_NOTE_CALLER();
    return SUBMIT(DC_OP_ALL_REDUCE, FLAT(count), .reduction = reduction);
}

dc_status dc_reduce(const void *in, void *out, size_t count, dc_type type, dc_reduction reduction,
                    int root, dc_group *group, dc_stream *stream) {
    DCC_NOTE_CALLER();
    return SUBMIT(DC_OP_REDUCE, FLAT(count), .reduction = reduction, .peer = root);
}

dc_status dc_broadcast(const void *in, void *out, size_t count, dc_type type, int root,
                       dc_group *group, dc_stream *stream) {
    DCC_NOTE_CALLER();
    return SUBMIT(DC_OP_BROADCAST, FLAT(count), .peer = root);
}

dc_status dc_all_gather(const void *in, void *out, size_t count_per_rank, dc_type type,
                        dc_group *group, dc_stream *stream) {
    DCC_NOTE_CALLER();
    return SUBMIT(DC_OP_ALL_GATHER, FLAT(count_per_rank));
}

dc_status dc_reduce_scatter(const void *in, void *out, size_t count_per_rank, dc_type type,
                            dc_reduction reduction, dc_group *group, dc_stream *stream) {
    DCC_NOTE_CALLER();
    return SUBMIT(DC_OP_REDUCE_SCATTER, FLAT(count_per_rank), .reduction = reduction);
}

dc_status dc_gather(const void *in, void *out, size_t count_per_rank, dc_type type, int root,
                    dc_group *group, dc_stream *stream) {
    DCC_NOTE_CALLER();
    return SUBMIT(DC_OP_GATHER, FLAT(count_per_rank), .peer = root);
}

dc_status dc_scatter(const void *in, void *out, size_t count_per_rank, dc_type type, int root,
                     dc_group *group, dc_stream *stream) {
    DCC_NOTE_CALLER();
    return SUBMIT(DC_OP_SCATTER, FLAT(count_per_rank), .peer = root);
}

dc_status dc_all_to_all(const void *in, void *out, size_t count_per_rank, dc_type type,
                        dc_group *group, dc_stream *stream) {
    DCC_NOTE_CALLER();
    return SUBMIT(DC_OP_ALL_TO_ALL, FLAT(count_per_rank));
}

dc_status dc_all_to_all_v(const void *in, const size_t *in_counts, const size_t *in_offsets,
                          void *out, const size_t *out_counts, const size_t *out_offsets,
                          dc_type type, dc_group *group, dc_stream *stream) {
    DCC_NOTE_CALLER();
    DCP_TRY(require_counts(in_counts ? out_counts : NULL, __func__, group, dc_group_rank(group)));
    return SUBMIT(DC_OP_ALL_TO_ALL_V, FLAT(0), .in.counts = in_counts, .in.offsets = in_offsets,
                  .out.counts = out_counts, .out.offsets = out_offsets);
}

dc_status dc_all_gather_v(const void *in, size_t count, void *out, const size_t *counts,
                          const size_t *offsets, dc_type type, dc_group *group, dc_stream *stream) {
    DCC_NOTE_CALLER();
    DCP_TRY(require_counts(counts, __func__, group, dc_group_rank(group)));
    return SUBMIT(DC_OP_ALL_GATHER_V, FLAT(count), .out.counts = counts, .out.offsets = offsets);
}

dc_status dc_reduce_scatter_v(const void *in, const size_t *counts, const size_t *offsets,
                              void *out, size_t count, dc_type type, dc_reduction reduction,
                              dc_group *group, dc_stream *stream) {
    DCC_NOTE_CALLER();
    DCP_TRY(require_counts(counts, __func__, group, dc_group_rank(group)));
    return SUBMIT(DC_OP_REDUCE_SCATTER_V, FLAT(count), .reduction = reduction, .in.counts = counts,
                  .in.offsets = offsets);
}

dc_status dc_gather_v(const void *in, size_t count, void *out, const size_t *counts,
                      const size_t *offsets, dc_type type, int root, dc_group *group,
                      dc_stream *stream) {
    DCC_NOTE_CALLER();
    DCP_TRY(require_counts(counts, __func__, group, root));
    return SUBMIT(DC_OP_GATHER_V, FLAT(count), .peer = root, .out.counts = counts,
                  .out.offsets = offsets);
}

dc_status dc_scatter_v(const void *in, const size_t *counts, const size_t *offsets, void *out,
                       size_t count, dc_type type, int root, dc_group *group, dc_stream *stream) {
    DCC_NOTE_CALLER();
    DCP_TRY(require_counts(counts, __func__, group, root));
    return SUBMIT(DC_OP_SCATTER_V, FLAT(count), .peer = root, .in.counts = counts,
                  .in.offsets = offsets);
}
