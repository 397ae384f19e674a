/* Each thread keeps the requests of its latest plain calls, so a call that repeats is not checked
 * and encoded again, and one that differs only in its buffers or its caller is just bound anew.
 * Only calls on flat memory of a host context are kept: their arguments are all values, and what
 * lies at an address changes only in ways that the library sees.
 *
 * Nobody has to clear an entry. It refers to its groups, whose addresses so cannot be reused, and
 * to its dc_alloc memory, which shows when it has been freed. */
#include "client/lib/request/request.h"

#include <stdlib.h>

#define INDEX_BITS 6

struct key {
    dc_op_kind kind;
    dc_type type;
    dc_reduction reduction;
    int peer;
    const dc_group *group;
    size_t count;
};

static_assert(offsetof(dc_op, in) - offsetof(dc_op, kind) == sizeof(struct key), "as in a dc_op");

struct entry {
    dc_request *request;
    uint64_t arenas_made;
    struct call {
        struct key key;
        const void *in, *out;
        int64_t tag;
        const int *source;
    } calls[DCC_SMALL_BATCH];
};

static _Thread_local struct entry *entries;
static pthread_key_t cleanup; /* has `entries`, for when the thread ends */

static void free_entries(void *own) {
    for (size_t i = 0; i < 1 << INDEX_BITS; i++)
        dcc_request_unref(entries[i].request);
    free(own);
    entries = NULL;
}

__attribute__((constructor)) static void register_cleanup(void) {
    pthread_key_create(&cleanup, free_entries);
}

/* Calls that are alike but for where they return to get an entry each, which spares changing it. */
static inline struct entry *entry_for(struct entry *table, const dc_op *op) {
    uint64_t mixed = (uintptr_t)op->group + (op->count << 24) + ((uint64_t)op->peer << 12) +
                     op->kind + (op->reduction << 5) + (op->type << 8) + ((uint64_t)op->tag << 40) +
                     ((uintptr_t)dcc_caller.address << 16);
    return &table[mixed * 0x9e3779b97f4a7c15 >> (64 - INDEX_BITS)];
}

static inline bool is_flat(const dc_op *op) {
    return !((uintptr_t)op->in.tensors | (uintptr_t)op->in.counts | (uintptr_t)op->in.offsets |
             (uintptr_t)op->out.tensors | (uintptr_t)op->out.counts | (uintptr_t)op->out.offsets |
             (uintptr_t)op->format | op->parts | (uintptr_t)op->factor | op->factor_flags);
}

static bool is_alike(const struct call *call, const dc_op *op) {
    return memcmp(&call->key, &op->kind, sizeof call->key) == 0 && is_flat(op) &&
           call->tag == op->tag && call->source == op->source;
}

static inline bool is_text(const char *given, const char *kept, size_t size) {
    return given ? strncmp(given, kept, size) == 0 : !*kept;
}

/* A text that had to be cut is compared as it would be kept. Only a request that no batch uses may
 * change. */
__attribute__((noinline)) static bool adopt_caller(dc_request *request, struct dcc_op *op,
                                                   const dc_op *given) {
    struct dcc_caller caller = dcc_caller_of(given);
    if (request->references == 1) {
        dcc_op_set_caller(op, &caller);
        return true;
    }
    struct dcp_site site;
    dcc_caller_locate(&caller, &site);
    return memcmp(&site, &op->site, sizeof site) == 0 &&
           is_text(caller.label, op->record->label, DCP_LABEL_SIZE - 1);
}

static inline bool has_caller(const struct dcc_op *op, struct dcc_caller caller) {
    return (caller.address ? caller.address == op->caller
                           : is_text(caller.site, op->site.line, DCP_SITE_TEXT_SIZE)) &&
           is_text(caller.shapes, op->site.shapes, DCP_SITE_TEXT_SIZE) &&
           is_text(caller.label, op->record->label, DCP_LABEL_SIZE - 1);
}

static bool has_freed_memory(const struct dcc_op *op) {
    for (uint32_t i = 0; op->has_allocations && i < op->buffers; i++)
        if (op->bindings[i].allocation && !(op->bindings[i].allocation->users & DCC_OWNED))
            return true;
    return false;
}

/* A request that a batch still uses must not change. A bad buffer is left for the caller to find.
 */
__attribute__((noinline)) static dc_request *rebind(struct entry *entry, const dc_op *ops) {
    dc_request *request = entry->request;
    struct dcp_error ignored;
    bool usable = request->references == 1 && !request->context->forked;
    entry->arenas_made = dcc_arenas_made;
    for (size_t i = 0; usable && i < request->count; i++) {
        usable = dcc_op_rebind(&request->ops[i], &ops[i], &ignored) == DC_OK;
        entry->calls[i].in = ops[i].in.data;
        entry->calls[i].out = ops[i].out.data;
    }
    if (usable)
        dcc_request_summarize(request);
    else
        dcc_request_unref(request);
    return entry->request = usable ? request : NULL;
}

dc_request *dcc_cache_find(const dc_op *ops, size_t count) {
    const struct dcc_caller thread = dcc_caller; /* or each use would look it up again */
    struct entry *table = entries, *entry = table ? entry_for(table, ops) : NULL;
    dc_request *request = entry ? entry->request : NULL;
    if (!request || request->count != count)
        return NULL;
    bool bound = entry->arenas_made == dcc_arenas_made;
    for (size_t i = 0; i < count; i++) {
        const struct call *call = &entry->calls[i];
        if (!is_alike(call, &ops[i]) ||
            !(has_caller(&request->ops[i], dcc_caller_merge(&thread, &ops[i])) ||
              adopt_caller(request, &request->ops[i], &ops[i])))
            return NULL;
        bound = bound && call->in == ops[i].in.data && call->out == ops[i].out.data &&
                !has_freed_memory(&request->ops[i]);
    }
    return bound ? request : rebind(entry, ops);
}

bool dcc_cache_insert(const dc_op *ops, dc_request *request) {
    bool suits = request->count <= DCC_SMALL_BATCH && !request->context->device;
    for (size_t i = 0; suits && i < request->count; i++)
        suits = is_flat(&ops[i]);
    if (suits && !entries && (entries = calloc(1 << INDEX_BITS, sizeof *entries)))
        pthread_setspecific(cleanup, entries);
    if (!suits || !entries)
        return false;
    struct entry *entry = entry_for(entries, ops);
    dcc_request_unref(entry->request);
    entry->request = request;
    entry->arenas_made = dcc_arenas_made;
    for (const dc_op *op = ops; op < ops + request->count; op++)
        entry->calls[op - ops] =
            (struct call){{op->kind, op->type, op->reduction, op->peer, op->group, op->count},
                          op->in.data,
                          op->out.data,
                          op->tag,
                          op->source};
    return true;
}
