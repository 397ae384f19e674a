#include "daemon/fabric/regions.h"

#include <assert.h>
#include <stdlib.h>

/* Registering takes about a millisecond for each 10 MiB, in which a rail does nothing else. So a
 * large buffer goes in windows. */
#define WINDOW (32 * DCP_MIB)

struct entry {
    struct dcd_region region;
    struct dcp_list link; /* in `idle`, or else it points to itself */
    struct dcd_index_node by_owner;
    bool is_dropped;
    unsigned users;
    uint32_t rails; /* that may have registered it */
    uint64_t last_used_ms;
};

void dcd_regions_init(struct dcd_regions *regions, struct dcd_rail *const *rails) {
    *regions = (struct dcd_regions){.rails = rails};
    dcp_list_init(&regions->idle);
}

static void release(const struct dcd_regions *regions, struct entry *entry) {
    dcp_list_remove(&entry->link);
    for (uint32_t rails = entry->rails; rails; rails &= rails - 1)
        dcd_rail_release(regions->rails[__builtin_ctz(rails)], &entry->region);
    dcd_region_unref(&entry->region);
}

static void drop(struct dcd_regions *regions, struct entry *entry) {
    dcd_index_remove(&regions->by_owner, &entry->by_owner);
    entry->is_dropped = true;
    if (!entry->users)
        release(regions, entry);
}

static bool holds(const struct dcd_memory *memory, const char *payload, size_t size) {
    return payload >= memory->start &&
           dcp_within((uint64_t)(payload - memory->start), size, memory->size);
}

static struct entry *find(struct dcd_regions *regions, const struct dcd_memory *memory,
                          const char *payload, size_t size) {
    struct entry *entry = DCD_LOOK_UP(&regions->by_owner, memory->owner, struct entry, by_owner);
    for (struct entry *older; entry; entry = older) {
        older = DCD_INDEXED(entry->by_owner.older, struct entry, by_owner);
        if (entry->region.memory.version != memory->version)
            drop(regions, entry);
        else if (holds(&entry->region.memory, payload, size))
            break;
    }
    return entry;
}

static struct entry *create(struct dcd_regions *regions, const struct dcd_memory *memory,
                            const char *payload, size_t size) {
    struct entry *entry = calloc(1, sizeof *entry);
    if (!entry)
        return NULL;
    uint64_t offset = (uint64_t)(payload - memory->start), start = offset / WINDOW * WINDOW;
    entry->region.memory = *memory;
    entry->region.memory.start += start;
    entry->region.memory.size = dcp_min(dcp_round_up(offset + size, WINDOW), memory->size) - start;
    entry->region.references = 1;
    dcp_list_init(&entry->link);
    dcd_index_add(&regions->by_owner, &entry->by_owner, memory->owner);
    return entry;
}

struct dcd_region *dcd_region_take(struct dcd_regions *regions, const struct dcd_memory *memory,
                                   const char *payload, size_t size) {
    assert(memory->owner && holds(memory, payload, size));
    struct entry *entry = find(regions, memory, payload, size);
    if (!entry && !(entry = create(regions, memory, payload, size)))
        return NULL;
    entry->users++;
    dcp_list_remove(&entry->link);
    return &entry->region;
}

void dcd_region_lend(struct dcd_region *region, unsigned rail) {
    ((struct entry *)region)->rails |= 1U << rail;
}

void dcd_region_give(struct dcd_regions *regions, struct dcd_region *region, uint64_t now_ms) {
    struct entry *entry = (struct entry *)region;
    if (--entry->users)
        return;
    entry->last_used_ms = now_ms;
    if (entry->is_dropped)
        release(regions, entry);
    else
        dcp_list_append(&regions->idle, &entry->link);
}

void dcd_regions_drop_owner(struct dcd_regions *regions, uint64_t owner) {
    for (struct entry *entry;
         (entry = DCD_LOOK_UP(&regions->by_owner, owner, struct entry, by_owner));)
        drop(regions, entry);
}

void dcd_regions_drop_idle(struct dcd_regions *regions, uint64_t since_ms) {
    DCP_EACH (struct entry, entry, &regions->idle) {
        if (entry->last_used_ms >= since_ms)
            break;
        drop(regions, entry);
    }
}
