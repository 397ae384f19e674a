/* Linked into a copy of dcctl in place of dc_all_reduce, to show that the benchmark notices wrong
 * results. $FAULT picks what goes wrong with float32 sums. */
#include <dcclient.h>
#include <stdlib.h>
#include <string.h>

extern __typeof__(dc_all_reduce) __real_dc_all_reduce, __wrap_dc_all_reduce;

dc_status __wrap_dc_all_reduce(const void *in, void *out, size_t count, dc_type type,
                               dc_reduction reduction, dc_group *group, dc_stream *stream) {
    static size_t calls;
    const char *fault = getenv("FAULT");
    if (type != DC_FLOAT32 || !fault)
        return __real_dc_all_reduce(in, out, count, type, reduction, group, stream);
    if (strcmp(fault, "works-once") == 0 && calls++ > 0)
        return DC_OK;
    dc_status status = __real_dc_all_reduce(in, out, count, type, reduction, group, stream);
    if (strcmp(fault, "last-element") == 0 && dc_group_rank(group) == 1)
        ((float *)out)[count - 1] += 1;
    return status;
}
