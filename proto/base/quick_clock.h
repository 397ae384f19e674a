/* dcp_now() at under half its price, for times that are only recorded. It counts the processor's
 * ticks since the last fix, a reading of the system's clock, and takes a new fix after a few
 * milliseconds. A fix may set it back by a fraction of a microsecond, so no deadline rests on it.
 * Without a counter that the kernel trusts, it is dcp_now(). */
#ifndef DCP_QUICK_CLOCK_H
#define DCP_QUICK_CLOCK_H

#include <stdint.h>

uint64_t dcp_quick_now(void);

#endif
