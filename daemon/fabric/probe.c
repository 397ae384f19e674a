#include "daemon/fabric/probe.h"

#include "daemon/fabric/bulk.h"
#include "daemon/fabric/paths.h"

#include <stdlib.h>
#include <sys/mman.h>

#define KEPT_MS 500 /* the memory, after the last probe */
/* Far above the ids that the rest of the daemon gives its memory. */
#define OWNER UINT64_MAX

struct dcd_probes {
    struct dcp_list outgoing;
    unsigned count; /* with the incoming ones */
    char *memory;   /* zeros to send, and then a place to land */
    uint64_t idle_ms;
    struct dcd_tally tally;
};

struct probe {
    struct dcd_transfer transfer;
    struct dcp_list link;
    struct dcd_fabric *fabric;
    struct dcd_path *path;
    uint64_t began, ended, patience_ms;
    const char *trouble;
    bool is_starting;
    dcd_probe_done *done;
    void *argument;
};

bool dcd_probes_open(struct dcd_fabric *fabric) {
    fabric->probes = calloc(1, sizeof *fabric->probes);
    if (fabric->probes)
        dcp_list_init(&fabric->probes->outgoing);
    return fabric->probes != NULL;
}

static void free_memory(struct dcd_fabric *fabric) {
    if (!fabric->probes->memory)
        return;
    dcd_regions_drop_owner(&fabric->regions, OWNER);
    munmap(fabric->probes->memory, 2 * DCD_PROBE_LIMIT);
    fabric->probes->memory = NULL;
}

/* NULL if there is no memory. */
static struct probe *create_probe(struct dcd_fabric *fabric, bool is_incoming, size_t size) {
    struct dcd_probes *probes = fabric->probes;
    if (!probes->memory) {
        void *mapped = mmap(NULL, 2 * DCD_PROBE_LIMIT, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        probes->memory = mapped == MAP_FAILED ? NULL : mapped;
    }
    struct probe *probe = probes->memory ? calloc(1, sizeof *probe) : NULL;
    if (!probe)
        return NULL;
    char *payload = probes->memory + (is_incoming ? DCD_PROBE_LIMIT : 0);
    probe->fabric = fabric;
    probe->transfer =
        (struct dcd_transfer){.tally = &probes->tally,
                              .payload = payload,
                              .size = size,
                              .memory = {.owner = OWNER, .start = payload, .size = size}};
    probes->count++;
    probes->idle_ms = 0;
    dcd_fabric_keep_time(fabric);
    return probe;
}

static void free_probe(struct probe *probe) {
    probe->fabric->probes->count--;
    free(probe);
}

/* ---- Receiving */

static void on_landed(struct dcd_transfer *transfer, bool ok) {
    struct probe *probe = (struct probe *)transfer;
    if (ok)
        dcd_path_trust(probe->path);
    free_probe(probe);
}

struct dcd_transfer *dcd_probe_arriving(struct dcd_neighbour *neighbour,
                                        const struct dcd_note *offer) {
    struct dcd_path *path = __builtin_popcount(offer->rails) == 1
                                ? dcd_path_find(neighbour, (unsigned)__builtin_ctz(offer->rails))
                                : NULL;
    struct probe *probe = path && offer->size <= DCD_PROBE_LIMIT
                              ? create_probe(neighbour->fabric, true, offer->size)
                              : NULL;
    if (!probe)
        return NULL;
    probe->path = path;
    probe->transfer.done = on_landed;
    probe->transfer.host = neighbour->host;
    return &probe->transfer;
}

/* ---- Sending */

static void conclude(struct probe *probe) {
    dcp_list_remove(&probe->link);
    probe->done(probe->argument, probe->ended - probe->began, probe->trouble);
    free_probe(probe);
}

static void on_sent(struct dcd_transfer *transfer, bool ok) {
    struct probe *probe = (struct probe *)transfer;
    probe->ended = dcp_now();
    if (ok)
        dcd_path_trust(probe->path);
    else if (!probe->trouble)
        probe->trouble = transfer->trouble      ? transfer->trouble
                         : probe->path->trouble ? probe->path->trouble
                                                : "the other node did not get the data";
    if (!ok && probe->path->has_erred)
        dcd_path_avoid(probe->path, probe->trouble);
    if (!probe->is_starting)
        conclude(probe);
}

void dcd_fabric_probe(struct dcd_fabric *fabric, uint32_t host, unsigned rail, size_t size,
                      uint64_t patience_ms, dcd_probe_done *done, void *argument) {
    struct probe *probe = create_probe(fabric, false, dcp_min(dcp_max(size, 1), DCD_PROBE_LIMIT));
    if (!probe) {
        done(argument, 0, "the daemon is out of memory");
        return;
    }
    probe->path = dcd_path_find(fabric->neighbours[host], rail);
    probe->patience_ms = patience_ms;
    probe->done = done;
    probe->argument = argument;
    dcp_list_append(&fabric->probes->outgoing, &probe->link);
    probe->began = dcp_now();
    if (!probe->path) {
        probe->trouble = "one of the two nodes does not have it in use";
        probe->ended = probe->began;
        return;
    }
    probe->transfer.done = on_sent;
    probe->transfer.host = host;
    probe->transfer.memory.rails = 1U << rail;
    probe->is_starting = true;
    dcd_bulk_offer(probe->path->neighbour, &probe->transfer, 0, true);
    probe->is_starting = false;
    fabric->options.handler->wake(fabric->options.context);
}

/* Those that ended within dcd_fabric_probe. False if there was none. */
static bool conclude_unstarted(struct dcd_probes *probes) {
    bool any = false;
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a concluded probe has left the list
    DCP_EACH (struct probe, probe, &probes->outgoing) {
        any |= probe->ended != 0;
        if (probe->ended)
            conclude(probe);
    }
    return any;
}

bool dcd_probes_tick(struct dcd_fabric *fabric) {
    struct dcd_probes *probes = fabric->probes;
    conclude_unstarted(probes);
    DCP_EACH (struct probe, probe, &probes->outgoing) {
        if (probe->ended)
            continue;
        if (probe->patience_ms >= DCD_TICK_MS) {
            probe->patience_ms -= DCD_TICK_MS;
        } else if (!probe->trouble) {
            probe->trouble = "the data did not arrive in time";
            dcd_path_avoid(probe->path, probe->trouble);
            dcd_fabric_cancel(&probe->transfer);
        }
    }
    if (!probes->count && (probes->idle_ms += DCD_TICK_MS) > KEPT_MS)
        free_memory(fabric);
    return probes->memory != NULL;
}

void dcd_probes_close(struct dcd_fabric *fabric) {
    if (!fabric->probes)
        return;
    /* Whoever hears of one's end may start another. */
    while (conclude_unstarted(fabric->probes))
        continue;
    free_memory(fabric);
    free(fabric->probes);
}
