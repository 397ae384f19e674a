/* The fuzzer's bytes, read as choices. Past their end every choice is 0, the well-behaved one. */
#ifndef FUZZ_INPUT_H
#define FUZZ_INPUT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct input {
    const uint8_t *next;
    size_t left;
};

/* Below `bound`, from as few bytes as that needs. */
uint64_t choose(struct input *input, uint64_t bound);

/* True for about one input in `chances`. */
bool rarely(struct input *input, unsigned chances);

/* Overwrites a few places of something valid, which gets much further than noise would. */
void scribble(struct input *input, void *memory, size_t size);

#endif
