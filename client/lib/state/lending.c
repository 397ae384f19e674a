#include "client/lib/state/lending.h"

#include "client/lib/cuda/peers.h"
#include "client/lib/state/arena.h"
#include "client/lib/state/kernels.h"
#include "proto/base/thread.h"
#include "proto/shm/doorbell.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#define FOR_EVER (24 * 3600 * DCP_SECOND)

static_assert(DCC_MAX_ARENAS <= DCP_MAX_OFFERS, "every arena can be offered");

/* A peer's arena, mapped once for all the context's groups. */
struct borrowed {
    struct dcp_list link;
    uint64_t arena;
    char *base;
    uint64_t size; /* 0 for an arena of this very context, which needs no mapping */
    size_t loans;
};

/* The context's part in one group. */
struct membership {
    struct dcp_list link;
    dc_group *group;
    uint64_t handle;                          /* the daemon's for it */
    unsigned arenas_seen;                     /* the `arenas_changed` that its offers show */
    unsigned offers_seen[DCP_MAX_LENDERS];    /* each peer's `offered` that its loans answer */
    struct borrowed *loans[][DCP_MAX_OFFERS]; /* by owner, and by its offer */
};

/* Memory of a closed group that its peers may still write. */
struct remnant {
    struct dcp_list link;
    struct dcc_allocation *written;
    struct dcp_board_header *header; /* a second mapping of the board's start, or NULL */
    const struct dcp_executor *executor;
    size_t size;
    uint32_t local_ranks;
};

struct dcc_lending {
    dc_context *context;
    struct dcc_allocation *bell; /* shared, so that peers can wake the thread */
    atomic_uint arenas_changed;
    pthread_t thread;

    pthread_mutex_t lock; /* guards the rest; never held across a driver call */
    bool stopping;
    struct dcp_list memberships, borrowed, remnants;
};

/* An arena that a peer has offered, and that the context has not mapped. */
struct chore {
    const dc_group *group; /* only to compare, once the lock has been dropped */
    uint64_t handle, arena;
    uint32_t owner, offer;
};

static uint32_t own_place(const dc_group *group) {
    return group->roster.placement.local_rank_of[group->join.rank];
}

static struct dcp_lender *lender_at(const dc_group *group, uint32_t local_rank) {
    return &group->roster.executor->lenders[local_rank];
}

static atomic_uint *bell_of(const struct dcc_lending *lending) {
    return (atomic_uint *)lending->bell->start;
}

/* A peer that has no bell yet will look at the board by itself. */
static void ring_peers(const struct membership *membership) {
    dc_group *group = membership->group;
    for (uint32_t peer = 0; peer < group->roster.placement.local_ranks; peer++) {
        const struct dcp_lender *lender = lender_at(group, peer);
        uint64_t arena = atomic_load(&lender->bell_arena), offset = lender->bell_offset;
        struct dcp_mapping mapping;
        struct dcp_error ignored;
        if (arena && peer != own_place(group) &&
            dcc_memory_map(group->context, &group->imports, membership->handle, arena, &mapping,
                           &ignored) == DC_OK &&
            dcp_within(offset, sizeof(atomic_uint), mapping.size))
            dcp_doorbell_ring((atomic_uint *)(mapping.base + offset));
    }
}

/* ---- Offering and answering, which is the thread's work. All of this runs with the lock. */

static void publish_loan(struct dcp_loan *loan, uint64_t arena, const char *base) {
    atomic_store(&loan->arena, 0);
    atomic_store(&loan->address, (uintptr_t)base);
    atomic_store(&loan->arena, arena);
}

/* A rank also answers its own offers, so that the tables say where every rank reaches an arena. */
static void make_offers(struct dcc_lending *lending, struct membership *membership) {
    unsigned changed = atomic_load(&lending->arenas_changed);
    if (membership->arenas_seen == changed)
        return;
    membership->arenas_seen = changed;
    uint32_t self = own_place(membership->group);
    struct dcp_lender *own = lender_at(membership->group, self);
    struct dcc_arena_name names[DCC_MAX_ARENAS];
    dcc_device_arenas_list(lending->context->memory, names);
    for (uint32_t offer = 0; offer < DCC_MAX_ARENAS; offer++) {
        if (atomic_load(&own->offers[offer]) == names[offer].arena)
            continue;
        publish_loan(&own->loans[self][offer], names[offer].arena, names[offer].base);
        atomic_store(&own->offers[offer], names[offer].arena);
    }
    atomic_fetch_add(&own->offered, 1);
    ring_peers(membership);
}

/* `borrowed` is NULL for an offer that has been withdrawn, or that cannot be mapped. */
static void answer(struct membership *membership, uint32_t owner, uint32_t offer, uint64_t arena,
                   struct borrowed *borrowed) {
    struct dcp_lender *own = lender_at(membership->group, own_place(membership->group));
    struct borrowed **kept = &membership->loans[owner][offer];
    if (*kept)
        (*kept)->loans--;
    if (borrowed)
        borrowed->loans++;
    *kept = borrowed;
    publish_loan(&own->loans[owner][offer], arena, borrowed ? borrowed->base : NULL);
}

static struct borrowed *find_borrowed(struct dcc_lending *lending, uint64_t arena) {
    DCP_EACH (struct borrowed, borrowed, &lending->borrowed)
        if (borrowed->arena == arena)
            return borrowed;
    return NULL;
}

/* Answers what it can. False if it has met an offer that needs a mapping first. */
static bool answer_offers(struct dcc_lending *lending, struct membership *membership,
                          uint32_t owner, struct chore *chore) {
    const dc_group *group = membership->group;
    const struct dcp_lender *lender = lender_at(group, owner);
    const struct dcp_loan *loans = lender_at(group, own_place(group))->loans[owner];
    unsigned offered = atomic_load(&lender->offered);
    bool has_answered_all = true;
    for (uint32_t offer = 0; offered != membership->offers_seen[owner] && offer < DCP_MAX_OFFERS;
         offer++) {
        uint64_t arena = atomic_load(&lender->offers[offer]);
        if (arena == atomic_load(&loans[offer].arena))
            continue;
        struct borrowed *borrowed = find_borrowed(lending, arena);
        if (arena && !borrowed) {
            *chore = (struct chore){group, membership->handle, arena, owner, offer};
            has_answered_all = false;
        } else {
            answer(membership, owner, offer, arena, borrowed);
        }
    }
    if (has_answered_all)
        membership->offers_seen[owner] = offered;
    return has_answered_all;
}

static void see_to_seats(struct dcc_lending *lending, const dc_group *group) {
    const struct dcc_kernels *kernels = lending->context->collectives;
    struct dcp_lender *own = lender_at(group, own_place(group));
    bool are_needed = false;
    for (uint32_t peer = 0; peer < group->roster.placement.local_ranks; peer++)
        are_needed |= atomic_load(&lender_at(group, peer)->needs_seats);
    if (are_needed && !kernels->has_tried_seats)
        dcc_kernels_order_seats(lending->context);
    if (!kernels->has_tried_seats)
        return;
    const struct dcc_allocation *seats = kernels->seats;
    atomic_store(&own->seats, seats ? seats->location.arena : DCP_NO_SEATS);
}

static bool find_chore(struct dcc_lending *lending, struct chore *chore) {
    DCP_EACH (struct membership, membership, &lending->memberships) {
        make_offers(lending, membership);
        see_to_seats(lending, membership->group);
    }
    DCP_EACH (struct membership, membership, &lending->memberships)
        for (uint32_t owner = 0; owner < membership->group->roster.placement.local_ranks; owner++)
            if (owner != own_place(membership->group) &&
                !answer_offers(lending, membership, owner, chore))
                return true;
    return false;
}

/* Without the lock. */
static dc_status map_arena(dc_context *context, const struct chore *chore,
                           struct borrowed *borrowed, struct dcp_error *error) {
    struct dcc_arena_name names[DCC_MAX_ARENAS];
    dcc_device_arenas_list(context->memory, names);
    for (uint32_t i = 0; i < DCC_MAX_ARENAS; i++) {
        if (names[i].arena == chore->arena) {
            *borrowed = (struct borrowed){.arena = chore->arena, .base = names[i].base};
            return DC_OK;
        }
    }
    struct dcp_arena_get get = {chore->handle, chore->arena};
    struct dcp_arena_info info;
    int fd = -1;
    struct dcp_call call = {DCP_ARENA_GET, &get, sizeof get, NULL, &info, sizeof info, &fd};
    DCP_TRY(dcp_call(&context->daemon, &call, error));
    *borrowed = (struct borrowed){.arena = chore->arena, .size = info.size};
    dc_status status = dcc_peer_arena_map(context->device, fd, info.size, &borrowed->base, error);
    close(fd);
    return status;
}

static struct membership *find_membership(struct dcc_lending *lending, const dc_group *group) {
    DCP_EACH (struct membership, membership, &lending->memberships)
        if (membership->group == group)
            return membership;
    return NULL;
}

/* Drops the lock meanwhile, so the group may be gone afterwards. */
static void do_chore(struct dcc_lending *lending, const struct chore *chore) {
    struct dcp_error error;
    pthread_mutex_unlock(&lending->lock);
    struct borrowed *borrowed = malloc(sizeof *borrowed);
    dc_status status =
        borrowed ? map_arena(lending->context, chore, borrowed, &error) : dcp_fail_memory(&error);
    pthread_mutex_lock(&lending->lock);
    if (status == DC_OK) {
        dcp_list_append(&lending->borrowed, &borrowed->link);
        return;
    }
    free(borrowed);
    struct membership *membership = find_membership(lending, chore->group);
    if (!membership || membership->handle != chore->handle)
        return;
    struct dcp_lender *own = lender_at(membership->group, own_place(membership->group));
    snprintf(own->refusals[chore->owner], DCP_REASON_SIZE, "%.*s", DCP_REASON_SIZE - 1, error.text);
    answer(membership, chore->owner, chore->offer, chore->arena, NULL);
}

/* Drops the lock meanwhile. False if there was none. */
static bool unmap_an_unused_arena(struct dcc_lending *lending) {
    DCP_EACH (struct borrowed, borrowed, &lending->borrowed) {
        if (borrowed->loans)
            continue;
        dcp_list_remove(&borrowed->link);
        pthread_mutex_unlock(&lending->lock);
        if (borrowed->size)
            dcc_peer_arena_unmap(lending->context->device, borrowed->base, borrowed->size);
        free(borrowed);
        pthread_mutex_lock(&lending->lock);
        return true;
    }
    return false;
}

static bool have_all_left(const struct dcp_board_header *header,
                          const struct dcp_executor *executor, uint32_t local_ranks) {
    for (uint32_t peer = 0; peer < local_ranks; peer++)
        if (!atomic_load(&executor->lenders[peer].left) && !atomic_load(&header->gone[peer]))
            return false;
    return true;
}

static void release_remnants(struct dcc_lending *lending) {
    DCP_EACH (struct remnant, remnant, &lending->remnants) {
        if (!lending->stopping &&
            !(remnant->header &&
              have_all_left(remnant->header, remnant->executor, remnant->local_ranks)))
            continue;
        dcp_list_remove(&remnant->link);
        dcc_allocation_release(remnant->written);
        if (remnant->header)
            munmap(remnant->header, remnant->size);
        free(remnant);
    }
}

static void *run_lending(void *argument) {
    struct dcc_lending *lending = argument;
    pthread_mutex_lock(&lending->lock);
    for (;;) {
        unsigned heard = atomic_load(bell_of(lending));
        struct chore chore;
        release_remnants(lending);
        if (find_chore(lending, &chore)) {
            do_chore(lending, &chore);
        } else if (!unmap_an_unused_arena(lending)) {
            if (lending->stopping)
                break;
            pthread_mutex_unlock(&lending->lock);
            dcp_doorbell_wait(bell_of(lending), heard, FOR_EVER);
            pthread_mutex_lock(&lending->lock);
        }
    }
    pthread_mutex_unlock(&lending->lock);
    return NULL;
}

/* ---- The context */

static dc_status create_lending(dc_context *context, struct dcp_error *error) {
    struct dcc_lending *lending = malloc(sizeof *lending);
    if (!lending)
        return dcp_fail_memory(error);
    *lending = (struct dcc_lending){
        .context = context, .arenas_changed = 1, .lock = PTHREAD_MUTEX_INITIALIZER};
    dcp_list_init(&lending->memberships);
    dcp_list_init(&lending->borrowed);
    dcp_list_init(&lending->remnants);
    dc_status status =
        dcc_memory_reserve(context, true, sizeof(atomic_uint), &lending->bell, error);
    if (status == DC_OK)
        status = dcp_thread_start(&lending->thread, "dc-lending", run_lending, lending, error);
    if (status == DC_OK) {
        context->lending = lending;
        return DC_OK;
    }
    dcc_allocation_release(lending->bell);
    free(lending);
    return status;
}

static dc_status start_once(dc_context *context, struct dcp_error *error) {
    pthread_mutex_lock(&context->lending_lock);
    dc_status status = context->lending ? DC_OK : create_lending(context, error);
    pthread_mutex_unlock(&context->lending_lock);
    return status;
}

void dcc_lending_on_arenas_changed(dc_context *context) {
    struct dcc_lending *lending = context->lending;
    if (!lending)
        return;
    atomic_fetch_add(&lending->arenas_changed, 1);
    dcp_doorbell_ring(bell_of(lending));
}

void dcc_lending_destroy(dc_context *context) {
    struct dcc_lending *lending = context->lending;
    if (!lending)
        return;
    pthread_mutex_lock(&lending->lock);
    assert(dcp_list_empty(&lending->memberships));
    lending->stopping = true;
    pthread_mutex_unlock(&lending->lock);
    dcp_doorbell_ring(bell_of(lending));
    pthread_join(lending->thread, NULL);
    dcc_trimmer_stop(context->memory); /* which would ring the bell */
    context->lending = NULL;
    dcc_allocation_release(lending->bell);
    free(lending);
}

/* ---- A group */

dc_status dcc_lending_open(dc_group *group, struct dcp_error *error) {
    uint32_t local_ranks = group->roster.placement.local_ranks;
    assert(group->roster.executor && local_ranks <= DCP_MAX_LENDERS);
    DCP_TRY(start_once(group->context, error));
    struct dcc_lending *lending = group->context->lending;
    struct membership *membership =
        calloc(1, sizeof *membership + local_ranks * sizeof *membership->loans);
    if (!membership)
        return dcp_fail_memory(error);
    membership->group = group;
    membership->handle = group->joined.group;
    struct dcp_lender *own = lender_at(group, own_place(group));
    own->wait_table = group->context->memory->on_host.all[0]->info.arena;
    own->bell_offset = lending->bell->location.offset;
    atomic_store(&own->bell_arena, lending->bell->location.arena);
    pthread_mutex_lock(&lending->lock);
    dcp_list_append(&lending->memberships, &membership->link);
    pthread_mutex_unlock(&lending->lock);
    dcp_doorbell_ring(bell_of(lending));
    return DC_OK;
}

uint64_t dcc_lent_address(const dc_group *group, uint32_t local_rank,
                          const struct dcc_allocation *allocation, const char *address) {
    const struct dcc_arena *arena = allocation->arena;
    if (allocation->context != group->context || dcc_arena_is_host(arena))
        return 0;
    uint32_t self = own_place(group);
    if (local_rank == self)
        return (uintptr_t)address;
    uint64_t base =
        dcp_loan_address(group->roster.executor, local_rank, self, arena->place, arena->info.arena);
    return base ? base + (uint64_t)(address - arena->base) : 0;
}

char *dcc_borrowed_address(const dc_group *group, uint32_t local_rank,
                           struct dcp_location location) {
    uint64_t base =
        dcp_loan_find(group->roster.executor, own_place(group), local_rank, location.arena);
    return base ? (char *)(base + location.offset) : NULL;
}

void dcc_lending_catch_up(const dc_group *group) {
    struct dcc_lending *lending = group->context->lending;
    struct chore left_to_thread;
    pthread_mutex_lock(&lending->lock);
    struct membership *membership = find_membership(lending, group);
    make_offers(lending, membership);
    see_to_seats(lending, group);
    for (uint32_t owner = 0; owner < group->roster.placement.local_ranks; owner++)
        if (owner != own_place(group))
            answer_offers(lending, membership, owner, &left_to_thread);
    pthread_mutex_unlock(&lending->lock);
}

void dcc_lending_ask_for_seats(dc_group *group) {
    struct dcc_lending *lending = group->context->lending;
    if (atomic_exchange(&lender_at(group, own_place(group))->needs_seats, 1))
        return;
    pthread_mutex_lock(&lending->lock);
    ring_peers(find_membership(lending, group));
    pthread_mutex_unlock(&lending->lock);
}

dc_status dcc_lending_check(const dc_group *group, uint32_t borrower, uint32_t owner,
                            uint64_t arena, struct dcp_error *error) {
    const struct dcp_placement *placement = &group->roster.placement;
    const struct dcp_lender *lender = lender_at(group, borrower);
    for (uint32_t offer = 0; offer < DCP_MAX_OFFERS; offer++) {
        const struct dcp_loan *loan = &lender->loans[owner][offer];
        if (atomic_load(&loan->arena) != arena)
            continue;
        if (atomic_load(&loan->address))
            return DC_OK;
        return dcp_fail(error, DC_ERR_DEVICE, "rank %u cannot map rank %u's memory: %.*s",
                        dcp_rank_at(placement, borrower), dcp_rank_at(placement, owner),
                        DCP_REASON_SIZE, lender->refusals[owner]);
    }
    return DC_PENDING;
}

bool dcc_lending_has_lost(const dc_group *group, uint32_t local_rank) {
    return atomic_load(&lender_at(group, local_rank)->left) ||
           atomic_load(&group->roster.control->gone[local_rank]);
}

bool dcc_lending_may_be_held_up(dc_group *group, uint32_t local_rank) {
    if (local_rank == own_place(group))
        return dcp_wait_table_has_held_stream(group->context->wait_table);
    const struct dcp_lender *lender = lender_at(group, local_rank);
    struct dcp_mapping mapping;
    struct dcp_error ignored;
    return atomic_load(&lender->bell_arena) &&
           dcc_memory_map(group->context, &group->imports, group->joined.group, lender->wait_table,
                          &mapping, &ignored) == DC_OK &&
           mapping.size >= sizeof(struct dcp_wait_table) &&
           dcp_wait_table_has_held_stream((const struct dcp_wait_table *)mapping.base);
}

/* With the lock. The group's own mapping of the board is about to go, and mremap with a size of 0
 * makes a second one. Without that, or without memory, the hold lasts as long as the context. */
static void keep_remnant(struct dcc_lending *lending, const dc_group *group,
                         struct dcc_allocation *written) {
    struct remnant *remnant = malloc(sizeof *remnant);
    if (!remnant)
        return;
    uint32_t local_ranks = group->roster.placement.local_ranks;
    size_t offset = (size_t)((char *)group->roster.executor - (char *)group->roster.control);
    *remnant = (struct remnant){.written = written,
                                .size = offset + dcp_executor_size(local_ranks),
                                .local_ranks = local_ranks};
    char *board = mremap(group->roster.control, 0, remnant->size, MREMAP_MAYMOVE);
    if (board != MAP_FAILED) {
        remnant->header = (struct dcp_board_header *)board;
        remnant->executor = (struct dcp_executor *)(board + offset);
    }
    dcp_list_append(&lending->remnants, &remnant->link);
}

static void end_membership(struct membership *membership) {
    for (uint32_t owner = 0; owner < membership->group->roster.placement.local_ranks; owner++)
        for (uint32_t offer = 0; offer < DCP_MAX_OFFERS; offer++)
            if (membership->loans[owner][offer])
                membership->loans[owner][offer]->loans--;
    dcp_list_remove(&membership->link);
}

/* Its offers stay on the board, so that its peers keep them mapped. */
void dcc_lending_close(dc_group *group, struct dcc_allocation *written) {
    struct dcc_lending *lending = group->context->lending;
    struct membership *membership = NULL;
    uint32_t local_ranks = group->roster.placement.local_ranks;
    if (group->roster.executor && group->context->kernels != DCP_KERNELS_DAEMON &&
        local_ranks <= DCP_MAX_LENDERS)
        atomic_store(&lender_at(group, own_place(group))->left, 1);
    if (lending) {
        pthread_mutex_lock(&lending->lock);
        membership = find_membership(lending, group);
        if (membership)
            end_membership(membership);
        if (written && atomic_load(&lender_at(group, own_place(group))->bell_arena)) {
            keep_remnant(lending, group, written);
            written = NULL;
        }
        pthread_mutex_unlock(&lending->lock);
        dcp_doorbell_ring(bell_of(lending));
    }
    if (membership)
        ring_peers(membership);
    free(membership);
    dcc_allocation_release(written);
}
