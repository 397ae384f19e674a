/* Cuts a job of reductions into passes for a rank's kernel. A pass fits one bay and one table. The
 * kernel works in place on the memory that its rank has borrowed. Anything else, such as cudaMalloc
 * memory and the daemon's scratch, is fetched into the bay before, or delivered from there after.
 */
#ifndef DCD_EXEC_PASSES_H
#define DCD_EXEC_PASSES_H

#include "daemon/device/device.h"
#include "proto/kernels/table.h"

#define DCD_MOST_WINDOWS 64

/* Device memory that both the daemon and the kernel reach. */
struct dcd_window {
    char *base; /* in the daemon */
    uint64_t size;
    uint64_t address; /* in the kernel */
    int32_t device;
};

struct dcd_work_list {
    struct dcp_work *works;
    struct dcp_place *places;
    size_t count, place_count;
};

struct dcd_passes {
    const struct dcp_work *next, *end; /* the job's works that are not wholly in a pass yet */
    uint64_t done;                     /* elements of the first of them */
    struct dcd_window bay, windows[DCD_MOST_WINDOWS];
    size_t window_count;
    struct dcd_work_list fetches, reductions, deliveries; /* of the latest pass */
};

/* With the windows set. False if the job cannot be cut, or there is no memory. Closing takes that
 * too. */
bool dcd_passes_open(struct dcd_passes *passes, const struct dcd_device_job *job);
void dcd_passes_close(struct dcd_passes *passes);

/* With the bay set. False if the job has no more. */
bool dcd_passes_cut(struct dcd_passes *passes);

/* Writes the latest pass's reductions. */
void dcd_passes_tabulate(const struct dcd_passes *passes, struct dcp_short_table *table);

#endif
