#include "tests/fuzz/input.h"

static uint8_t take(struct input *input) {
    if (!input->left)
        return 0;
    input->left--;
    return *input->next++;
}

uint64_t choose(struct input *input, uint64_t bound) {
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64 && (bound - 1) >> shift; shift += 8)
        value |= (uint64_t)take(input) << shift;
    return value % bound;
}

bool rarely(struct input *input, unsigned chances) {
    return choose(input, chances) == chances - 1;
}

void scribble(struct input *input, void *memory, size_t size) {
    while (size && input->left && rarely(input, 2)) {
        size_t width = (size_t)1 << choose(input, 4), at = choose(input, size) & ~(width - 1);
        for (size_t end = at + width; at < end && at < size; at++)
            ((uint8_t *)memory)[at] = take(input);
    }
}
