/* Which ports get a worker, and the address that tells a peer of them. */
#include "daemon/base/log.h"
#include "daemon/base/topology.h"
#include "daemon/fabric/paths.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

/* UCX chooses between mlx5's RC and DC transports by the number of peers that it is told of, and
 * aborts if the two ends choose differently. So a rail is told one of only two numbers, and talks
 * only to rails with the same. The loop's worker is told none, like that of release 0.1.0. */
#define LARGEST_SMALL_CLUSTER 64

#define WORKERS (DCD_MAINS + DCD_MAX_RAILS)

/* From protocol 2 on, an address is this, and then those of the loop's workers and of the rails. */
struct address_head {
    uint32_t rdma_rails, is_large;
    uint32_t main_ids[DCD_MAINS];
    uint32_t sizes[WORKERS]; /* 0 for one that the node lacks */
};

/* ---- Opening */

static uint32_t mask_of_ports_up(const struct dcd_port *ports, size_t count) {
    uint32_t mask = 0;
    for (size_t i = 0; i < count; i++)
        mask |= (uint32_t)ports[i].is_up << i;
    return mask;
}

static void add_transports(struct dcd_fabric *fabric, const struct dcd_worker *worker) {
    size_t count = 0;
    const struct dcd_transport *found = dcd_worker_transports(worker, &count);
    for (const struct dcd_transport *it = found; it < found + count; it++) {
        bool is_known = fabric->transport_count == DCP_LENGTH(fabric->transports);
        for (size_t i = 0; i < fabric->transport_count; i++)
            is_known |= strcmp(fabric->transports[i].name, it->name) == 0 &&
                        strcmp(fabric->transports[i].device, it->device) == 0;
        if (!is_known)
            fabric->transports[fabric->transport_count++] = *it;
    }
}

static void open_rail(struct dcd_fabric *fabric, unsigned index) {
    struct dcd_port *port = &fabric->ports[index];
    struct dcd_rail_options options = {.index = index,
                                       .port = port,
                                       .topology = fabric->options.topology,
                                       .ucx = &fabric->ucx,
                                       .peers = fabric->is_large ? DCP_MAX_NODES : 0,
                                       .inbox = &fabric->inbox};
    struct dcp_error error;
    if (!port->is_up) {
        dcd_log(DCD_WARNING, "rail %s is down; it will be used once it is up and no job runs",
                port->name);
    } else if (dcd_check_free_port(fabric->options.config, port->name, &error) != DC_OK ||
               dcd_rail_open(&options, &fabric->rails[index], &error) != DC_OK) {
        dcd_log(DCD_WARNING, "rail %s is not used: %s", port->name, error.text);
        port->is_up = false;
    } else {
        const struct dcd_worker *worker = dcd_rail_worker(fabric->rails[index]);
        fabric->rdma_rails |= (uint32_t)port->is_rdma << index;
        fabric->knows_devices |= dcd_worker_knows_devices(worker);
        add_transports(fabric, worker);
    }
}

/* In the order of an address. NULL for one that the node lacks. */
static const struct dcd_worker *worker_at(const struct dcd_fabric *fabric, unsigned index) {
    if (index < DCD_MAINS)
        return fabric->mains[index] ? fabric->mains[index]->worker : NULL;
    return fabric->rails[index - DCD_MAINS] ? dcd_rail_worker(fabric->rails[index - DCD_MAINS])
                                            : NULL;
}

/* Without memory for it, the address stays empty and no link comes up. */
static void write_address(struct dcd_fabric *fabric) {
    struct address_head head = {.rdma_rails = fabric->rdma_rails, .is_large = fabric->is_large};
    const void *addresses[WORKERS];
    size_t total = sizeof head;
    for (unsigned i = 0; i < WORKERS; i++) {
        const struct dcd_worker *worker = worker_at(fabric, i);
        size_t size = 0;
        addresses[i] = worker ? dcd_worker_address(worker, &size) : NULL;
        head.sizes[i] = (uint32_t)size;
        total += size;
        if (worker && i < DCD_MAINS)
            head.main_ids[i] = fabric->mains[i]->id;
    }
    char *end = fabric->address = malloc(total);
    fabric->address_size = end ? total : 0;
    if (end)
        end = mempcpy(end, &head, sizeof head);
    for (size_t i = 0; end && i < WORKERS; i++)
        if (addresses[i])
            end = mempcpy(end, addresses[i], head.sizes[i]);
}

dc_status dcd_workers_open(struct dcd_fabric *fabric, const struct dcd_worker_handler *handler,
                           void (*make_room)(struct dcd_fabric *), struct dcp_error *error) {
    struct dcd_port ports[DCD_MAX_RAILS];
    size_t count = dcd_ports_find(fabric->options.config, fabric->interface, ports);
    struct dcd_main *main = NULL;
    fabric->ports_seen_up = mask_of_ports_up(ports, count);
    DCP_TRY(dcd_main_open(fabric, handler, ports, count, 0, &main, error));
    make_room(fabric);
    fabric->mains[0] = main;
    add_transports(fabric, main->worker);
    memcpy(fabric->ports, ports, count * sizeof *ports);
    fabric->rail_count = count;
    fabric->is_large = fabric->options.config->cluster.node_count > LARGEST_SMALL_CLUSTER;
    for (unsigned rail = 0; rail < count; rail++)
        open_rail(fabric, rail);
    if (dcd_main_open(fabric, handler, ports, count, 1, &fabric->mains[1], error) != DC_OK)
        dcd_log(DCD_WARNING, "nodes whose first rail is down may be out of reach: %s", error->text);
    write_address(fabric);
    return DC_OK;
}

void dcd_workers_close(struct dcd_fabric *fabric) {
    for (size_t rail = 0; rail < fabric->rail_count; rail++) {
        if (fabric->rails[rail])
            dcd_rail_free(fabric->rails[rail]);
        fabric->rails[rail] = NULL;
    }
    for (unsigned i = 0; i < DCD_MAINS; i++) {
        if (fabric->mains[i])
            dcd_main_close(fabric->mains[i]);
        fabric->mains[i] = NULL;
    }
    free(fabric->address);
    fabric->address = NULL;
    fabric->rail_count = fabric->transport_count = fabric->rdma_rails = 0;
    fabric->knows_devices = false;
    memset(fabric->gpus, 0, sizeof fabric->gpus);
}

/* Looking at an adapter's port asks its firmware, so a node that has all it wants does not. */
bool dcd_workers_lack_a_port(struct dcd_fabric *fabric) {
    const struct dcd_config *config = fabric->options.config;
    if (fabric->ports_seen_up == (1U << fabric->rail_count) - 1 &&
        (config->network.devices || fabric->ports->is_rdma))
        return false;
    struct dcd_port ports[DCD_MAX_RAILS];
    size_t count = dcd_ports_find(config, fabric->interface, ports);
    uint32_t up = mask_of_ports_up(ports, count);
    for (size_t i = 0; i < count; i++)
        if (i < fabric->rail_count && strcmp(ports[i].name, fabric->ports[i].name) != 0)
            fabric->ports_seen_up &= ~(1U << i);
    return up & ~fabric->ports_seen_up;
}

/* ---- Peers' addresses */

static bool give_to_loop(struct dcd_neighbour *neighbour, unsigned number, const char *address,
                         size_t size) {
    struct dcd_main *main = neighbour->fabric->mains[number];
    void *copy = size ? malloc(size) : NULL;
    if (!copy)
        return false;
    neighbour->main = number;
    main->is_used = true;
    dcd_worker_set_address(main->worker, neighbour->host, memcpy(copy, address, size));
    neighbour->fabric->options.handler->wake(neighbour->fabric->options.context);
    return true;
}

/* Both ends take the first rail on which both have a worker, or else each its first worker. */
static bool connect_loop(struct dcd_neighbour *neighbour, const struct address_head *head,
                         const char *addresses) {
    struct dcd_main *const *mains = neighbour->fabric->mains;
    assert(mains[0]);
    for (unsigned ours = 0; ours < DCD_MAINS && mains[ours]; ours++)
        for (unsigned theirs = 0; theirs < DCD_MAINS && head->sizes[theirs]; theirs++)
            if (mains[ours]->id == head->main_ids[theirs])
                return give_to_loop(neighbour, ours, addresses + (theirs ? head->sizes[0] : 0),
                                    head->sizes[theirs]);
    return give_to_loop(neighbour, 0, addresses, head->sizes[0]);
}

/* Each rail talks to the peer's rail of the same number, if that is of the same kind. */
bool dcd_workers_connect(struct dcd_neighbour *neighbour, uint32_t version, const char *address,
                         size_t size) {
    const struct dcd_fabric *fabric = neighbour->fabric;
    struct address_head head;
    if (version < 2)
        return give_to_loop(neighbour, 0, address, size);
    if (size < sizeof head)
        return false;
    memcpy(&head, address, sizeof head);
    uint64_t total = sizeof head;
    for (size_t i = 0; i < DCP_LENGTH(head.sizes); i++)
        total += head.sizes[i];
    if (total != size || !connect_loop(neighbour, &head, address + sizeof head))
        return false;
    address += sizeof head + head.sizes[0] + head.sizes[1];
    const uint32_t *sizes = head.sizes + DCD_MAINS;
    uint32_t unlike = head.rdma_rails ^ fabric->rdma_rails;
    if (head.is_large != fabric->is_large && fabric->rdma_rails) {
        unlike |= fabric->rdma_rails;
        dcd_log(DCD_WARNING,
                "the RDMA rails to %s are not used, since only one of the two daemons started with "
                "more than %d nodes; restart the one that started first",
                dcd_config_host_name(fabric->options.config, neighbour->host),
                LARGEST_SMALL_CLUSTER);
    }
    for (unsigned rail = 0; rail < fabric->rail_count; address += sizes[rail++])
        if (fabric->rails[rail] && sizes[rail] && !(unlike >> rail & 1) &&
            dcd_path_connect(&neighbour->paths[rail], address, sizes[rail]))
            neighbour->rails |= 1U << rail;
    neighbour->takes_notes = true;
    return true;
}

const void *dcd_fabric_address(const struct dcd_fabric *fabric, uint32_t version, size_t *size) {
    if (version < 2)
        return dcd_worker_address(fabric->mains[0]->worker, size);
    *size = fabric->address_size;
    return fabric->address;
}

/* ---- Looking at them */

const struct dcd_transport *dcd_fabric_transports(const struct dcd_fabric *fabric, size_t *count) {
    *count = fabric->transport_count;
    return fabric->transports;
}

const struct dcd_port *dcd_fabric_ports(const struct dcd_fabric *fabric, size_t *count) {
    *count = fabric->rail_count;
    return fabric->ports;
}

const char *dcd_fabric_main_rail(const struct dcd_fabric *fabric, uint32_t host) {
    return dcd_main_of(fabric, host)->port.name;
}

bool dcd_fabric_takes_devices(const struct dcd_fabric *fabric) {
    bool any_reached = false, any_refused = false;
    for (size_t gpu = 0; gpu < DCP_LENGTH(fabric->gpus); gpu++) {
        any_reached |= fabric->gpus[gpu].is_reached;
        any_refused |= fabric->gpus[gpu].is_refused;
    }
    return fabric->knows_devices && (any_reached || !any_refused);
}

uint32_t dcd_fabric_rails_near(struct dcd_fabric *fabric, int32_t gpu, const char *bus_id) {
    assert((uint32_t)gpu < DCP_LENGTH(fabric->gpus));
    if (!fabric->gpus[gpu].nearest) {
        const char *names[DCD_MAX_RAILS];
        for (size_t rail = 0; rail < fabric->rail_count; rail++)
            names[rail] = fabric->ports[rail].name;
        fabric->gpus[gpu].nearest =
            dcd_topology_nearest(fabric->options.topology, bus_id, names, fabric->rail_count);
    }
    return fabric->gpus[gpu].nearest;
}

/* The rail that would carry its data answers for all. */
bool dcd_fabric_reaches(struct dcd_fabric *fabric, int32_t gpu, const struct dcd_memory *memory) {
    if (!fabric->knows_devices || fabric->gpus[gpu].is_reached || fabric->gpus[gpu].is_refused)
        return fabric->gpus[gpu].is_reached;
    uint32_t rails = 0;
    for (unsigned rail = 0; rail < fabric->rail_count; rail++)
        rails |= (uint32_t)(fabric->rails[rail] != NULL) << rail;
    rails = dcd_rails_narrow(dcd_rails_narrow(rails, fabric->rdma_rails), memory->rails);
    struct dcd_worker *worker = dcd_rail_worker(fabric->rails[__builtin_ctz(rails)]);
    void *handle = NULL;
    memory->enter(memory->device);
    const char *failure = dcd_worker_map(worker, memory->start, memory->size, true, &handle);
    if (failure)
        dcd_log(DCD_WARNING, "data of GPU %d goes through the host, since %s", gpu, failure);
    else
        dcd_worker_unmap(worker, handle);
    memory->leave();
    fabric->gpus[gpu].is_refused = failure != NULL;
    return fabric->gpus[gpu].is_reached = !failure;
}
