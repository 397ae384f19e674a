#include "client/lib/context/foreign.h"

#include "client/lib/context/context.h"
#include "proto/wire/shared.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

struct dcc_foreign {
    struct dcp_list link;
    uint64_t arena;
    struct dcp_mapping mapping;
    unsigned references;
};

static dc_status fetch(dc_context *context, uint64_t group, uint64_t arena,
                       struct dcc_foreign **result, struct dcp_error *error) {
    DCP_EACH (struct dcc_foreign, known, &context->foreign) {
        if (known->arena == arena) {
            *result = known;
            return DC_OK;
        }
    }
    struct dcp_arena_get get = {group, arena};
    struct dcp_arena_info info;
    int fd = -1;
    struct dcp_call call = {DCP_ARENA_GET, &get, sizeof get, NULL, &info, sizeof info, &fd};
    DCP_TRY(dcp_call(&context->daemon, &call, error));
    char *base = NULL;
    dc_status status = dcp_shared_map(fd, info.size, &base, error);
    close(fd);
    if (status != DC_OK)
        return status;
    madvise(base, info.size, MADV_DONTFORK);
    *result = malloc(sizeof **result);
    if (!*result) {
        munmap(base, info.size);
        return dcp_fail_memory(error);
    }
    **result = (struct dcc_foreign){.arena = arena, .mapping = {base, info.size, DCP_ON_HOST}};
    dcp_list_append(&context->foreign, &(*result)->link);
    return DC_OK;
}

static dc_status find(dc_context *context, struct dcc_foreign_set *set, uint64_t group,
                      uint64_t arena, struct dcp_mapping *mapping, struct dcp_error *error) {
    size_t index = 0;
    while (index < set->count && set->arenas[index]->arena != arena)
        index++;
    if (index == set->count) {
        void *grown = realloc(set->arenas, (set->count + 1) * sizeof(void *));
        if (!grown)
            return dcp_fail_memory(error);
        set->arenas = grown;
        DCP_TRY(fetch(context, group, arena, &set->arenas[index], error));
        set->arenas[set->count++]->references++;
    }
    *mapping = set->arenas[index]->mapping;
    return DC_OK;
}

dc_status dcc_foreign_map(dc_context *context, struct dcc_foreign_set *set, uint64_t group,
                          uint64_t arena, struct dcp_mapping *mapping, struct dcp_error *error) {
    pthread_mutex_lock(&context->foreign_lock);
    dc_status status = find(context, set, group, arena, mapping, error);
    pthread_mutex_unlock(&context->foreign_lock);
    return status;
}

void dcc_foreign_release(dc_context *context, struct dcc_foreign_set *set) {
    for (size_t i = 0; i < set->count; i++) {
        struct dcc_foreign *foreign = set->arenas[i];
        pthread_mutex_lock(&context->foreign_lock);
        bool last = --foreign->references == 0;
        if (last)
            dcp_list_remove(&foreign->link);
        pthread_mutex_unlock(&context->foreign_lock);
        if (last) {
            munmap(foreign->mapping.base, foreign->mapping.size);
            free(foreign);
        }
    }
    free(set->arenas);
    *set = (struct dcc_foreign_set){0};
}
