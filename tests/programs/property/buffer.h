/* One allocation that holds one tensor between guard bytes, with a host image of what all of it
 * holds before the operation and of what it must hold after. */
#ifndef TESTS_BUFFER_H
#define TESTS_BUFFER_H

#include "tests/programs/property/property.h"

enum moment {
    BEFORE,
    AFTER,
    MOMENTS
};

/* What one rank draws from. */
struct supply {
    uint64_t random;
    dc_context *context;
    const struct platform *platform;
    const struct memory_kind *kind; /* of every buffer; NULL: each draws its own */
};

struct buffer {
    const struct memory_kind *kind;
    char *memory, *image[MOMENTS];
    size_t bytes, element_size;
    size_t origin; /* byte offset of element 0 */
    int ndim;
    int64_t shape[DC_MAX_DIMS], strides[DC_MAX_DIMS];
    bool contiguous;
};

/* Draws a shape of `count` elements and a place. Only `may_stride` lets it draw strides. */
void buffer_create(struct buffer *buffer, struct supply *supply, dc_type type, size_t count,
                   bool may_stride);
void buffer_destroy(struct buffer *buffer, dc_context *context);

dc_tensor buffer_tensor(const struct buffer *buffer);

/* Puts packed elements into an image, from element `start` in row-major order. */
void buffer_put(struct buffer *buffer, enum moment moment, size_t start, size_t count,
                const char *elements);

void buffer_upload(const struct buffer *buffer);

/* Whether the memory equals its AFTER image. Prints the first difference. */
bool buffer_verify(const struct buffer *buffer);
void describe_buffer(const struct buffer *buffer, FILE *out);

#endif
