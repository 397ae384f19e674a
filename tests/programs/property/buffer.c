#include "tests/programs/property/buffer.h"

#include <inttypes.h>

#define GUARD_BYTES 256
#define GUARD_VALUE 0xa5

static void draw_shape(uint64_t *random, struct buffer *buffer, size_t count) {
    buffer->ndim = (int)random_below(random, DC_MAX_DIMS + 1);
    if (buffer->ndim == 0 && count != 1)
        buffer->ndim = 1;
    for (int d = 0; d < buffer->ndim; d++)
        buffer->shape[d] = count ? 1 : 1 + (int64_t)random_below(random, 3);
    for (size_t factor = 2; count > 1 && factor < 1000; factor++)
        for (; count % factor == 0; count /= factor)
            buffer->shape[random_below(random, buffer->ndim)] *= (int64_t)factor;
    if (count != 1)
        buffer->shape[random_below(random, buffer->ndim)] *= (int64_t)count;
}

/* Permutes, pads and reverses dimensions, unless it is contiguous. Returns the elements spanned,
 * and puts the number below element 0 in `below`. */
static size_t draw_strides(uint64_t *random, struct buffer *buffer, size_t *below) {
    int innermost_first[DC_MAX_DIMS] = {0};
    bool permute = !buffer->contiguous && one_in(random, 2);
    for (int i = 0; i < buffer->ndim; i++) {
        size_t other = permute ? random_below(random, i + 1) : (size_t)i;
        innermost_first[i] = innermost_first[other];
        innermost_first[other] = buffer->ndim - 1 - i;
    }
    int64_t span = 1;
    int paddings = buffer->contiguous ? 0 : 2;
    *below = 0;
    for (int i = 0; i < buffer->ndim; i++) {
        int d = innermost_first[i];
        if (paddings && one_in(random, 3)) {
            span += 1 + (int64_t)random_below(random, span < 5 ? span : 5);
            paddings--;
        }
        int64_t extent = buffer->shape[d] ? buffer->shape[d] : 1;
        bool reverse = !buffer->contiguous && one_in(random, 4);
        buffer->strides[d] = reverse ? -span : span;
        *below += reverse ? (extent - 1) * span : 0;
        span *= extent;
    }
    return span;
}

void buffer_create(struct buffer *buffer, struct supply *supply, dc_type type, size_t count,
                   bool may_stride) {
    const struct platform *platform = supply->platform;
    uint64_t *random = &supply->random;
    size_t size = dc_type_size(type), below;
    may_stride &= !platform->contiguous;
    *buffer = (struct buffer){.element_size = size, .contiguous = !may_stride || one_in(random, 4)};
    buffer->kind =
        supply->kind ? supply->kind : platform->kinds[random_below(random, platform->kind_count)];
    draw_shape(random, buffer, count);
    size_t span = draw_strides(random, buffer, &below);
    size_t skew = one_in(random, 2) ? 0 : random_below(random, 64);
    if (one_in(random, 2) || platform->aligned)
        skew -= skew % size;
    buffer->origin = GUARD_BYTES + skew + below * size;
    buffer->bytes = GUARD_BYTES + skew + span * size + GUARD_BYTES;
    buffer->memory = buffer->kind->allocate(supply->context, buffer->bytes);
    for (int moment = 0; moment < MOMENTS; moment++)
        buffer->image[moment] = memset(zeroed(buffer->bytes), GUARD_VALUE, buffer->bytes);
}

void buffer_destroy(struct buffer *buffer, dc_context *context) {
    buffer->kind->release(context, buffer->memory);
    free(buffer->image[BEFORE]);
    free(buffer->image[AFTER]);
}

dc_tensor buffer_tensor(const struct buffer *buffer) {
    return (dc_tensor){buffer->memory + buffer->origin, buffer->ndim, buffer->shape,
                       buffer->contiguous ? NULL : buffer->strides};
}

void buffer_put(struct buffer *buffer, enum moment moment, size_t start, size_t count,
                const char *elements) {
    int64_t size = (int64_t)buffer->element_size, index[DC_MAX_DIMS] = {0}, offset = 0;
    char *origin = buffer->image[moment] + buffer->origin;
    if (buffer->contiguous || count == 0) {
        memcpy(origin + start * size, elements, count * size);
        return;
    }
    for (int d = buffer->ndim - 1; d >= 0; d--) {
        index[d] = (int64_t)start % buffer->shape[d];
        start /= buffer->shape[d];
        offset += index[d] * buffer->strides[d];
    }
    for (size_t i = 0; i < count; i++) {
        memcpy(origin + offset * size, elements + i * size, size);
        for (int d = buffer->ndim - 1; d >= 0; d--) {
            offset += buffer->strides[d];
            if (++index[d] < buffer->shape[d])
                break;
            offset -= index[d] * buffer->strides[d];
            index[d] = 0;
        }
    }
}

void buffer_upload(const struct buffer *buffer) {
    buffer->kind->write(buffer->memory, buffer->image[BEFORE], buffer->bytes);
}

static void print_difference(const struct buffer *buffer, const char *actual) {
    size_t size = buffer->element_size, first = 0, wrong = 0;
    for (size_t at = 0; at < buffer->bytes; at++)
        if (actual[at] != buffer->image[AFTER][at] && wrong++ == 0)
            first = at;
    size_t into_element = (first + size - buffer->origin % size) % size;
    first -= first < into_element ? 0 : into_element;
    size_t shown = first + size > buffer->bytes ? 1 : size;
    uint64_t is = 0, was = 0, expected = 0;
    memcpy(&is, actual + first, shown);
    memcpy(&was, buffer->image[BEFORE] + first, shown);
    memcpy(&expected, buffer->image[AFTER] + first, shown);
    fprintf(stderr,
            "%zu bytes are wrong; the element at byte %td from the origin was %#" PRIx64
            ", is %#" PRIx64 " and should be %#" PRIx64 ", in ",
            wrong, (ptrdiff_t)(first - buffer->origin), was, is, expected);
    describe_buffer(buffer, stderr);
}

bool buffer_verify(const struct buffer *buffer) {
    char *actual = zeroed(buffer->bytes);
    buffer->kind->read(actual, buffer->memory, buffer->bytes);
    bool right = memcmp(actual, buffer->image[AFTER], buffer->bytes) == 0;
    if (!right)
        print_difference(buffer, actual);
    free(actual);
    return right;
}

void describe_buffer(const struct buffer *buffer, FILE *out) {
    fprintf(out, "%s + %zu, shape:stride", buffer->kind->name, buffer->origin);
    for (int d = 0; d < buffer->ndim; d++)
        fprintf(out, " %" PRId64 ":%" PRId64, buffer->shape[d], buffer->strides[d]);
    fputc('\n', out);
}
