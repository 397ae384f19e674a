/* The serving kernel stands in for the gates of a command that reduces between nodes. While it
 * waits at one, it runs the tables of works that the host hands it. Compiled as C and as CUDA. */
#ifndef DCC_SERVE_H
#define DCC_SERVE_H

#include "client/lib/cuda/collective/order.h"

/* Where its blocks sit, and find each other. All 0 for gates that the stream plays itself. */
struct dcc_server {
    struct dcc_seating *seating;
    struct dcc_desk *desk;
    uint32_t blocks;
    uint32_t wide_seats; /* that the context may fill */
};

struct dcc_serving {
    struct dcc_server server;
    struct dcc_gate_words *words;
    uint32_t first, count;
    uint32_t *flags[3]; /* that a graph's launch raises at the first gate, or NULL */
};

#endif
