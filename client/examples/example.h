/* How the examples end when a call fails or a result is wrong. */
#ifndef EXAMPLE_H
#define EXAMPLE_H

#include <dcclient.h>
#include <stdio.h>
#include <stdlib.h>

static inline void require(int condition, const char *complaint) {
    if (!condition) {
        fprintf(stderr, "%s\n", complaint);
        exit(1);
    }
}

static inline void must(dc_status status) {
    require(status == DC_OK, dc_last_error());
}

static inline void *allocate(dc_context *context, size_t bytes) {
    void *memory;
    must(dc_alloc(context, bytes, &memory));
    return memory;
}

#endif
