/* One rank of the GPU benchmark. */
#ifndef TESTS_CUDA_BENCH_H
#define TESTS_CUDA_BENCH_H

#include "tests/cuda/memory.h"

struct bench {
    dc_group *host; /* for agreeing on times, apart from what is measured */
    size_t rank, ranks;
    bool shares_gpu; /* with the other ranks */
    float *in, *out;
    bool timed; /* false on the driver's double, where everything runs once or twice */
};

/* Each enqueues float32 work on the default stream. */
struct library {
    void (*open)(const struct bench *bench);
    void (*all_reduce)(const float *in, float *out, size_t count);
    void (*all_to_all)(const float *in, float *out, size_t block);
    void (*close)(void);
};

extern const struct library nccl;

/* The most that any rank gives. */
double highest(const struct bench *of, double value);

/* The share of its speed that a matrix product of rank 0 keeps while all ranks sum `count`, once
 * in every `period` seconds or as often as they can. */
double product_speed_kept(const struct bench *bench, const struct library *library, size_t count,
                          double period);

/* Keeps the default stream busy for so long. */
void enqueue_busy(size_t milliseconds);

/* The median of the seconds from a stream's arrival at a gate, behind a kernel of that length, to
 * the result of the cheapest operation there is: one element of host memory, in a group of one. */
double gate_delay(dc_group *alone, size_t milliseconds);

#endif
