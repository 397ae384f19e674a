/* Waits and cycles in words, which are the same in an error, the log and dcctl. Each function
 * appends to `text`. */
#ifndef DCD_MONITOR_WAITS_DESCRIBE_H
#define DCD_MONITOR_WAITS_DESCRIBE_H

#include "daemon/monitor/waits/cycles.h"

/* `all_reduce "loss" (operation 7)` */
void dcd_describe_operation(const struct dcd_need_fact *need, char *text, size_t size);

/* `ranks 0-2 arrived; missing: rank 3` */
void dcd_describe_arrivals(const struct dcd_wait *wait, char *text, size_t size);

/* For a receive that something else has come for: `; a message with tag 2 has come instead`. */
void dcd_describe_matching(const struct dcd_graph *graph, const struct dcd_wait *wait, char *text,
                           size_t size);

/* `is waiting in barrier (operation 2) of group "b" at train.py:9` */
void dcd_describe_activity(const struct dcd_graph *graph, const struct dcd_wait *wait,
                           const struct dcd_suspect *suspect, char *text, size_t size);

/* `rank 0 -> 1 -> 0` */
void dcd_describe_ring(const struct dcd_graph *graph, const struct dcd_cycle *cycle, char *text,
                       size_t size);

/* `rank 0 (pid 7 on gpu01) waits in barrier (operation 0) of group "a" at a.c:9 for rank 1` */
void dcd_describe_step(const struct dcd_graph *graph, const struct dcd_cycle *cycle, size_t index,
                       char *text, size_t size);

/* Whether it is certain, its ring, and as many steps as fit. */
void dcd_describe_cycle(const struct dcd_graph *graph, const struct dcd_cycle *cycle, char *text,
                        size_t size);

/* Who has arrived, the likeliest suspects, where those who wait called the operation, and the cycle
 * or the rank that the suspects lead to in the end. */
void dcd_describe_wait(const struct dcd_graph *graph, const struct dcd_wait *wait, char *text,
                       size_t size);

#endif
