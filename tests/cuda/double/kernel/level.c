#include "tests/cuda/double/kernel/level.h"

#include "tests/cuda/double/memory/memory.h"

#include <stdlib.h>
#include <string.h>

#define MOST_HELD 8192 /* lines; a level that has no more room passes them all on */

static uint64_t hash_of(const struct line *line, uint64_t salt) {
    uint64_t hash = (line->address / LINE_BYTES + salt) * 0x9e3779b97f4a7c15;
    return (hash ^ hash >> 32) * 0xbf58476d1ce4e5b9 >> 16;
}

static uint64_t bits_of(unsigned offset, unsigned size) {
    return (size < 64 ? (UINT64_C(1) << size) - 1 : UINT64_MAX) << offset;
}

static void merge(char *to, const char *from, uint64_t bits) {
    if (bits == UINT64_MAX)
        memcpy(to, from, LINE_BYTES);
    else
        for (; bits; bits &= bits - 1)
            to[__builtin_ctzll(bits)] = from[__builtin_ctzll(bits)];
}

/* ---- Memory */

static size_t widest(const char *memory, size_t size) {
    size_t lowest_bit = ((uintptr_t)memory | 8) & -((uintptr_t)memory | 8);
    return dcp_min(lowest_bit, size >= 8 ? 8 : size >= 4 ? 4 : size >= 2 ? 2 : 1);
}

void level_load(char *to, const char *memory, size_t size) {
#define LOAD(type) \
    *(type *)(to + at) = __atomic_load_n((const type *)(memory + at), __ATOMIC_ACQUIRE)
    for (size_t at = 0, width = 0; at < size; at += width) {
        width = widest(memory + at, size - at);
        if (width == 8)
            LOAD(uint64_t);
        else if (width == 4)
            LOAD(uint32_t);
        else if (width == 2)
            LOAD(uint16_t);
        else
            LOAD(uint8_t);
    }
#undef LOAD
}

// NOLINTNEXTLINE(readability-non-const-parameter): the atomic stores write it
void level_store(char *memory, const char *from, size_t size) {
#define STORE(type) \
    __atomic_store_n((type *)(memory + at), *(const type *)(from + at), __ATOMIC_RELEASE)
    for (size_t at = 0, width = 0; at < size; at += width) {
        width = widest(memory + at, size - at);
        if (width == 8)
            STORE(uint64_t);
        else if (width == 4)
            STORE(uint32_t);
        else if (width == 2)
            STORE(uint16_t);
        else
            STORE(uint8_t);
    }
#undef STORE
}

static void store_written(const struct held *held, uint64_t bits) {
    while (bits) {
        unsigned offset = (unsigned)__builtin_ctzll(bits);
        uint64_t gaps = ~(bits >> offset);
        unsigned size = gaps ? (unsigned)__builtin_ctzll(gaps) : LINE_BYTES;
        level_store(held->line.memory + offset, held->bytes + offset, size);
        bits &= ~bits_of(offset, size);
    }
}

/* ---- Stores that are held back */

/* The line's place in the index, which is never more than half full. */
static uint16_t *place_of(const struct level *level, const struct line *line) {
    for (uint64_t hash = hash_of(line, 0);; hash++) {
        uint16_t *place = &level->index[hash & (2 * level->capacity - 1)];
        if (!*place || level->held[*place - 1].line.address == line->address)
            return place;
    }
}

static uint16_t position_of(const struct level *level, const struct line *line) {
    return level->count ? *place_of(level, line) : 0;
}

static struct held *find_held(const struct level *level, const struct line *line) {
    uint16_t position = position_of(level, line);
    return position ? &level->held[position - 1] : NULL;
}

static void make_index(struct level *level) {
    free(level->index);
    level->index = double_alloc(2 * level->capacity * sizeof *level->index);
    for (size_t i = 0; i < level->count; i++)
        *place_of(level, &level->held[i].line) = (uint16_t)(i + 1);
}

static void grow(struct level *level) {
    level->capacity = dcp_max(4 * level->capacity, 32);
    struct held *grown = realloc(level->held, level->capacity * sizeof *grown);
    if (!grown)
        abort();
    level->held = grown;
    make_index(level);
}

// NOLINTNEXTLINE(misc-no-recursion): to the level below
static struct held *hold(struct level *level, const struct line *line) {
    uint16_t position = position_of(level, line);
    if (position)
        return &level->held[position - 1];
    if (level->count == MOST_HELD)
        level_pass_all(level);
    if (level->count == level->capacity)
        grow(level);
    *place_of(level, line) = (uint16_t)(level->count + 1);
    struct held *held = &level->held[level->count++];
    held->line = *line;
    held->written = 0;
    return held;
}

char *level_write(struct level *level, const struct piece *piece) {
    struct held *held = hold(level, &piece->line);
    held->written |= bits_of(piece->offset, piece->size);
    return held->bytes + piece->offset;
}

static struct copy *place_for_copy(struct level *level, const struct line *line) {
    return &level->copies[hash_of(line, level->salt) % COPIES];
}

// NOLINTNEXTLINE(misc-no-recursion): to the level below
static void pass(struct level *level, struct held *held, uint64_t bits) {
    bits &= held->written;
    held->written &= ~bits;
    struct copy *copy = place_for_copy(level, &held->line);
    if (copy->line.address == held->line.address) /* a writer never sees what it has overwritten */
        merge(copy->bytes, held->bytes, bits);
    if (!level->below) {
        store_written(held, bits);
    } else if (bits) {
        struct held *lower = hold(level->below, &held->line);
        merge(lower->bytes, held->bytes, bits);
        lower->written |= bits;
    }
}

void level_pass(struct level *level, const struct piece *piece) {
    struct held *held = find_held(level, &piece->line);
    if (held)
        pass(level, held, bits_of(piece->offset, piece->size));
}

// NOLINTNEXTLINE(misc-no-recursion): to the level below
void level_pass_all(struct level *level) {
    if (!level->count)
        return;
    for (size_t i = 0; i < level->count; i++)
        pass(level, &level->held[i], UINT64_MAX);
    level->count = 0;
    memset(level->index, 0, 2 * level->capacity * sizeof *level->index);
}

/* ---- Reading */

// NOLINTNEXTLINE(misc-no-recursion): to the level below
static void read_below(struct level *level, const struct piece *piece, unsigned fresh, char *to) {
    if (level->below)
        level_read(level->below, piece, fresh, to);
    else
        level_load(to, piece->line.memory + piece->offset, piece->size);
}

// NOLINTNEXTLINE(misc-no-recursion): to the level below
static void refresh(struct level *level, struct copy *copy) {
    read_below(level, &(struct piece){copy->line, 0, copy->line.size}, 0, copy->bytes);
}

// NOLINTNEXTLINE(misc-no-recursion): to the level below
void level_read(struct level *level, const struct piece *piece, unsigned fresh, char *to) {
    struct copy *copy = place_for_copy(level, &piece->line);
    if (!copy->line.address) {
        copy->line = piece->line;
        refresh(level, copy);
    }
    bool is_copied = copy->line.address == piece->line.address;
    if (fresh || !is_copied)
        read_below(level, piece, fresh ? fresh - 1 : 0,
                   is_copied ? copy->bytes + piece->offset : to);
    if (is_copied)
        memcpy(to, copy->bytes + piece->offset, piece->size);
    const struct held *held = find_held(level, &piece->line);
    if (held)
        merge(to, held->bytes + piece->offset,
              held->written >> piece->offset & bits_of(0, piece->size));
}

void level_refresh(struct level *level) {
    for (struct copy *copy = level->copies; copy < level->copies + COPIES; copy++)
        if (copy->line.address)
            refresh(level, copy);
}

void level_drop_copy(struct level *level, const struct line *line) {
    struct copy *copy = place_for_copy(level, line);
    if (copy->line.address == line->address)
        copy->line.address = 0;
}

/* A program may unmap registered memory between two kernels, so that is never prefetched. */
void level_thin_out(struct level *level, uint64_t random) {
    if (random / 4 % 8 == 0) { /* or a line might always lose its place to the same other one */
        memset(level->copies, 0, sizeof level->copies);
        level->salt = random;
    }
    for (unsigned i = 0; i < COPIES; i++) {
        struct line *line = &level->copies[i].line;
        if (line->address &&
            ((random + i) % 4 == 0 || double_region_at(line->address)->kind == REGION_REGISTERED))
            line->address = 0;
    }
}

/* ---- Lifetimes */

static bool exists(const struct line *line) {
    const struct region *region = double_region_at(line->address);
    return region && region->id == line->region;
}

void level_check_regions(struct level *level) {
    if (level->removals == double_region_removals)
        return;
    level->removals = double_region_removals;
    for (struct copy *copy = level->copies; copy < level->copies + COPIES; copy++)
        if (!exists(&copy->line))
            copy->line.address = 0;
    size_t kept = 0;
    for (size_t i = 0; i < level->count; i++)
        if (exists(&level->held[i].line))
            level->held[kept++] = level->held[i];
    if (kept < level->count) {
        level->count = kept;
        make_index(level);
    }
}

struct level *level_create(struct level *below) {
    struct level *level = double_alloc(sizeof *level);
    level->below = below;
    level->removals = double_region_removals;
    if (below) {
        memcpy(level->copies, below->copies, sizeof level->copies);
        level->salt = below->salt;
        level_refresh(level);
    }
    return level;
}

void level_destroy(struct level *level) {
    free(level->held);
    free(level->index);
    free(level);
}
