/* Each process keeps a channel's latest plans, by the records that they were made for. The same
 * records always have the same maker and so the same plan, whoever has it cached. The pairs of a
 * mailbox share one cache, so there a plan is also known by its placement and its maker. */
#include "proto/engine/plans.h"

#include <stdlib.h>

struct dcp_cached_plan {
    struct dcp_plan *plan;
    bool chosen;         /* its rounds are this node's own choice */
    uint64_t pool_limit; /* under which they were chosen */
    uint32_t local_ranks, node, maker;
    uint64_t bytes; /* with its records */
    struct dcp_topology topology;
    const struct dcp_record *const *records; /* once the run that it was made for has closed */
};

static void free_records(const struct dcp_plan_cache *cache,
                         const struct dcp_record *const *records, uint32_t local_ranks) {
    for (uint32_t local_rank = 0; records && local_rank < local_ranks; local_rank++)
        cache->release((void *)records[local_rank]);
    free((void *)records);
}

static void free_cached(const struct dcp_plan_cache *cache, struct dcp_cached_plan *cached) {
    if (!cached)
        return;
    cache->release(cached->plan);
    free_records(cache, cached->records, cached->local_ranks);
    free(cached);
}

/* As a rank of the group, or UINT32_MAX for the daemon. */
static uint32_t maker_of(const struct dcp_run *run) {
    const struct dcp_channel *channel = run->channel;
    return run->handover.maker == channel->placement.local_ranks
               ? UINT32_MAX
               : dcp_channel_member(channel, dcp_rank_at(&channel->placement, run->handover.maker));
}

static bool suits(const struct dcp_cached_plan *cached, const struct dcp_run *run,
                  uint64_t rounds) {
    if (rounds ? cached->plan->rounds != rounds
               : !cached->chosen || cached->pool_limit != run->pool_limit)
        return false;
    const struct dcp_placement *placement = &run->channel->placement;
    if (cached->local_ranks != placement->local_ranks || cached->node != placement->node ||
        cached->maker != maker_of(run))
        return false;
    if (memcmp(&cached->topology, &run->operation.topology, sizeof cached->topology) != 0)
        return false;
    for (uint32_t local_rank = 0; local_rank < cached->local_ranks; local_rank++)
        if (!dcp_records_plan_alike(cached->records[local_rank],
                                    run->operation.records[local_rank]))
            return false;
    return true;
}

static void add_bytes(struct dcp_plan_cache *cache, uint64_t bytes) {
    bytes += atomic_load_explicit(&cache->bytes, memory_order_relaxed);
    atomic_store_explicit(&cache->bytes, bytes, memory_order_relaxed);
}

/* Drops the oldest plans, until there are at most `plans` and they take at most `bytes`. */
static void evict(struct dcp_plan_cache *cache, size_t plans, uint64_t bytes) {
    for (size_t i = DCP_CACHED_PLANS; i-- > 0 && (i >= plans || cache->bytes > bytes);) {
        if (cache->plans[i])
            add_bytes(cache, 0 - cache->plans[i]->bytes);
        free_cached(cache, cache->plans[i]);
        cache->plans[i] = NULL;
    }
}

void dcp_plan_cache_clear(struct dcp_plan_cache *cache) {
    pthread_mutex_lock(&cache->lock);
    evict(cache, 0, 0);
    pthread_mutex_unlock(&cache->lock);
}

bool dcp_cache_take(struct dcp_run *run, uint64_t rounds) {
    struct dcp_cached_plan **cache = run->channel->cache->plans, *found = NULL;
    pthread_mutex_lock(&run->channel->cache->lock);
    for (size_t i = 0; i < DCP_CACHED_PLANS && cache[i]; i++) {
        if (!found && suits(cache[i], run, rounds))
            found = cache[i];
        if (found)
            cache[i] = i + 1 < DCP_CACHED_PLANS ? cache[i + 1] : NULL;
    }
    if (found)
        add_bytes(run->channel->cache, 0 - found->bytes);
    pthread_mutex_unlock(&run->channel->cache->lock);
    run->cached = found;
    run->plan = found ? found->plan : NULL;
    return found;
}

dc_status dcp_cache_adopt(struct dcp_run *run, uint64_t rounds, struct dcp_plan *plan,
                          struct dcp_error *error) {
    run->cached = malloc(sizeof *run->cached);
    if (!run->cached) {
        free(plan);
        return dcp_fail_memory(error);
    }
    *run->cached =
        (struct dcp_cached_plan){.plan = plan,
                                 .chosen = rounds == 0,
                                 .pool_limit = run->pool_limit,
                                 .local_ranks = run->channel->placement.local_ranks,
                                 .node = run->channel->placement.node,
                                 .maker = maker_of(run),
                                 .bytes = sizeof *run->cached + plan->size + run->record_bytes,
                                 .topology = run->operation.topology};
    run->plan = plan;
    return DC_OK;
}

static void insert(struct dcp_plan_cache *cache, struct dcp_cached_plan *moving) {
    pthread_mutex_lock(&cache->lock);
    evict(cache, DCP_CACHED_PLANS - 1, DCP_CACHED_BYTES - moving->bytes);
    add_bytes(cache, moving->bytes);
    for (size_t i = 0; i < DCP_CACHED_PLANS && moving; i++) {
        struct dcp_cached_plan *next = cache->plans[i];
        cache->plans[i] = moving;
        moving = next;
    }
    pthread_mutex_unlock(&cache->lock);
}

void dcp_cache_return(struct dcp_run *run, bool closing) {
    struct dcp_cached_plan *cached = run->cached;
    if (closing && cached && !cached->records)
        cached->records = run->operation.records;
    else if (closing)
        free_records(run->channel->cache, run->operation.records,
                     run->channel->placement.local_ranks);
    if (cached && cached->records && cached->bytes <= DCP_CACHED_BYTES)
        insert(run->channel->cache, cached);
    else
        free_cached(run->channel->cache, cached);
    run->cached = NULL;
    run->plan = NULL;
}
