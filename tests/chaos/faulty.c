/* Linked into a copy of the rank, to show that the chaos run notices what it is meant to. $FAULT
 * picks what goes wrong with its all-reduces. */
#include <dcclient.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

extern __typeof__(dc_all_reduce) __real_dc_all_reduce, __wrap_dc_all_reduce;

dc_status __wrap_dc_all_reduce(const void *in, void *out, size_t count, dc_type type,
                               dc_reduction reduction, dc_group *group, dc_stream *stream) {
    const char *fault = getenv("FAULT");
    if (fault && strcmp(fault, "maximum") == 0)
        reduction = DC_MAX;
    if (fault && strcmp(fault, "abort") == 0)
        dc_group_abort(group, "for no reason");
    if (fault && strcmp(fault, "leak") == 0 && dup(STDIN_FILENO) < 0)
        abort();
    return __real_dc_all_reduce(in, out, count, type, reduction, group, stream);
}
