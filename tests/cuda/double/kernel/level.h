/* A level is what lies between a block and its device, or between a device and memory. It holds
 * back the stores that come from above, and keeps stale copies of what is below. ordering.c says
 * when it must give up either. Every function needs the memory lock. */
#ifndef CUDA_DOUBLE_LEVEL_H
#define CUDA_DOUBLE_LEVEL_H

#include "tests/cuda/double/double.h"

#define LINE_BYTES 64
#define COPIES 256

/* An aligned line of device addresses, or as much of it as its region has. */
struct line {
    CUdeviceptr address; /* 0: none */
    char *memory;
    unsigned long long region; /* its id */
    unsigned size;
};

/* The bytes of one access. */
struct piece {
    struct line line;
    unsigned offset, size;
};

struct level {
    struct dcp_list link; /* for its owner */
    struct level *below;  /* NULL: memory */
    uint64_t removals;    /* of regions, that it knows of */

    struct held {
        struct line line;
        uint64_t written; /* a bit for each byte */
        _Alignas(16) char bytes[LINE_BYTES];
    } * held;
    uint16_t *index; /* a hash table of positions in `held`, counting from 1 */
    size_t count, capacity;

    /* A sample of the lines that have been read: the first keeps its place. One stale line is
     * enough to spoil a result. */
    struct copy {
        struct line line;
        char bytes[LINE_BYTES];
    } copies[COPIES];
    uint64_t salt; /* decides which lines compete for a place */
};

/* It starts with copies of the lines that `below` has copies of. */
struct level *level_create(struct level *below);
void level_destroy(struct level *level);

/* Drops the lines of regions that have gone. Call it first after taking the memory lock. */
void level_check_regions(struct level *level);

/* The first `fresh` levels bring their copy of the piece up to date before they answer. */
void level_read(struct level *level, const struct piece *piece, unsigned fresh, char *to);

/* Where to put the piece's new bytes, before the next call. */
char *level_write(struct level *level, const struct piece *piece);

/* These pass stores on to the level below. */
void level_pass(struct level *level, const struct piece *piece);
void level_pass_all(struct level *level);

/* Copies are read anew rather than dropped, as if prefetched, so they go stale again at once. */
void level_refresh(struct level *level);
void level_drop_copy(struct level *level, const struct line *line);

/* Makes room for other lines in the sample. */
void level_thin_out(struct level *level, uint64_t random);

/* Accesses to memory itself. No aligned piece of up to 8 bytes is torn. */
void level_load(char *to, const char *memory, size_t size);
void level_store(char *memory, const char *from, size_t size);

#endif
