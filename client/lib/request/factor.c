/* This rank's factor in a DC_PREMUL_SUM. Wherever the caller keeps it, the rank posts its value in
 * the slot. So peers and the daemon need not reach that memory, and plans do not depend on it. */
#include "client/lib/request/request.h"
#include "proto/base/types.h"

#include <inttypes.h>
#include <string.h>

static dc_status check_arguments(const struct dcc_op *op, const dc_op *given,
                                 struct dcp_error *error) {
    const struct dcp_signature *signature = &op->record->signature;
    if (signature->reduction != DC_PREMUL_SUM)
        return dcp_fail(
            error, DC_ERR_INVALID, "only the reduction premul_sum takes a factor, and %s does not",
            signature->reduction ? dcp_reduction_name(signature->reduction) : "this kind");
    if (given->factor_flags & ~(uint64_t)DC_FACTOR_IMMEDIATE)
        return dcp_fail(error, DC_ERR_INVALID, "dc_op.factor_flags has unknown bits: %#" PRIx64,
                        given->factor_flags);
    if (!given->factor)
        return dcp_fail(error, DC_ERR_INVALID,
                        "the reduction premul_sum needs a factor; give it to dc_submit in "
                        "dc_op.factor");
    return dcc_group_refuse_v1(op->group, "the reduction premul_sum", error);
}

dc_status dcc_factor_bind(struct dcc_op *op, const dc_op *given, struct dcp_error *error) {
    if (op->record->signature.reduction != DC_PREMUL_SUM && !given->factor && !given->factor_flags)
        return DC_OK;
    DCP_TRY(check_arguments(op, given, error));
    dc_context *context = op->group->context;
    struct dcc_factor *factor = &op->factor;
    size_t size = dcp_type_size(given->type);
    DCP_TRY(dcc_contexts_find_memory(context, given->factor, size, &factor->allocation, error));
    if (factor->allocation)
        factor->on_device = factor->allocation->device != DCP_ON_HOST;
    else if (context->device)
        DCP_TRY(dcc_device_holds(context->device, given->factor, size, &factor->on_device, error));
    bool immediate = given->factor_flags & DC_FACTOR_IMMEDIATE;
    if (factor->on_device && (immediate || !context->device))
        return dcp_fail(error, DC_ERR_INVALID,
                        "the factor is in device memory, which %s cannot read",
                        immediate ? "DC_FACTOR_IMMEDIATE" : "a host context");
    if (!immediate) {
        factor->address = given->factor;
        if (factor->on_device)
            op->fetches[0] = (struct dcc_fetch){factor->address, size};
        return DC_OK;
    }
    memcpy(&factor->bits, given->factor, size);
    dcc_allocation_unref(factor->allocation);
    factor->allocation = NULL;
    return DC_OK;
}

uint64_t dcc_factor_read(const struct dcc_op *op, const uint64_t *fetched) {
    uint64_t bits = op->factor.bits;
    if (op->factor.address)
        memcpy(&bits, op->factor.on_device ? fetched : op->factor.address,
               dcp_type_size(op->record->signature.type));
    return bits;
}
