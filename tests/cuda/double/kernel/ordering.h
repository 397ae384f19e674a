/* Weak memory: see ordering.c. These functions are for launches that have it, whose workers have a
 * `device`. They need that locked, and then the memory lock. */
#ifndef CUDA_DOUBLE_ORDERING_H
#define CUDA_DOUBLE_ORDERING_H

#include "tests/cuda/double/kernel/grid.h"
#include "tests/cuda/double/kernel/level.h"

struct weak_device {
    pthread_mutex_t lock;
    struct level *level;
    uint64_t random;
};

/* These two take the locks themselves. The first gives NULL if memory is not to be weak. */
struct weak_device *ordering_begin_launch(CUcontext context);
void ordering_end_launch(struct worker *worker);

/* Around each step of a block. False while one of its strong stores is still on its way. */
void ordering_begin_step(struct block *block);
bool ordering_end_step(struct block *block);

void ordering_load(struct block *block, const struct piece *piece, enum ptx_scope scope, char *to);

/* Where to put the piece's new bytes. */
char *ordering_store(struct block *block, const struct piece *piece, enum ptx_scope scope);

/* Makes memory itself the place of the piece's latest value, for an atomic operation. */
void ordering_expose(struct block *block, const struct piece *piece);

void ordering_release(struct block *block, enum ptx_scope scope);
void ordering_acquire(struct block *block, enum ptx_scope scope);

/* Keeps what an ended block still holds back, until the launch ends. */
void ordering_end_block(struct block *block);

#endif
