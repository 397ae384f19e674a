/* Which ports get a worker, and the address that tells a peer of them. */
#include "daemon/base/log.h"
#include "daemon/base/topology.h"
#include "daemon/fabric/paths.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

/* UCX chooses between mlx5's RC and DC transports by the number of peers that it is told of, and
 * aborts if the two ends choose differently. So a rail is told one of only two numbers, and talks
 * only to rails with the same. The loop's worker is told none, like that of release 0.1.0. */
#define LARGEST_SMALL_CLUSTER 64

/* From protocol 2 on, an address is this, the loop's worker's and then each rail's. */
struct address_head {
    uint32_t rdma_rails, is_large;
    uint32_t sizes[1 + DCD_MAX_RAILS]; /* 0 for a rail that is not in use */
};

/* ---- Opening */

static const struct dcd_port *first_port_up(const struct dcd_port *ports, size_t count,
                                            bool is_rdma) {
    for (size_t i = 0; i < count; i++)
        if (ports[i].is_up && ports[i].is_rdma == is_rdma)
            return &ports[i];
    return NULL;
}

/* As UCX would: at the interface's first IPv4 address, and without SO_REUSEADDR. */
static bool can_bind(const struct dcd_config *config, const char *interface) {
    struct ifreq request = {0};
    snprintf(request.ifr_name, sizeof request.ifr_name, "%.*s", IF_NAMESIZE - 1, interface);
    struct sockaddr_in *address = (struct sockaddr_in *)&request.ifr_addr;
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool can = fd < 0 || ioctl(fd, SIOCGIFADDR, &request) < 0;
    for (uint64_t port = config->network.first_port; !can && port <= config->network.last_port;
         port++) {
        address->sin_port = htons((uint16_t)port);
        can = bind(fd, &request.ifr_addr, sizeof *address) == 0 || errno != EADDRINUSE;
    }
    if (fd >= 0)
        close(fd);
    return can;
}

/* UCX would draw ports from a full range for ever. An RDMA port has no address, and passes. */
static dc_status check_free_port(const struct dcd_config *config, const char *device,
                                 struct dcp_error *error) {
    if (!config->network.first_port || can_bind(config, device))
        return DC_OK;
    return dcp_fail(error, DC_ERR_SYSTEM,
                    "network.ports has no free port on %s; it needs 3, and more if the daemon "
                    "restarts often",
                    device);
}

/* The loop's worker gets one RDMA port, and one interface for the peers that it cannot reach by
 * that. If no port is up, UCX is left to say what is wrong with the first. */
static void choose_devices(const struct dcd_fabric *fabric, const struct dcd_port *ports,
                           size_t count, char *text, size_t size) {
    const struct dcd_config *config = fabric->options.config;
    const struct dcd_port *rdma = first_port_up(ports, count, true);
    const struct dcd_port *other = first_port_up(ports, count, false);
    const char *interface = other ? other->name : NULL;
    if (!config->network.devices && dcd_config_admits_tcp(config))
        interface = fabric->interface;
    if (rdma && interface)
        snprintf(text, size, "%s,%s", rdma->name, interface);
    else
        snprintf(text, size, "%s", rdma ? rdma->name : interface ? interface : ports->name);
}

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
    } else if (check_free_port(fabric->options.config, port->name, &error) != DC_OK ||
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

/* Without memory for it, the address stays empty and no link comes up. */
static void write_address(struct dcd_fabric *fabric) {
    struct address_head head = {.rdma_rails = fabric->rdma_rails, .is_large = fabric->is_large};
    const void *addresses[DCP_LENGTH(head.sizes)];
    size_t total = sizeof head;
    for (size_t i = 0; i < DCP_LENGTH(head.sizes); i++) {
        size_t size = 0;
        if (i == 0 || fabric->rails[i - 1])
            addresses[i] = dcd_worker_address(
                i == 0 ? fabric->worker : dcd_rail_worker(fabric->rails[i - 1]), &size);
        head.sizes[i] = (uint32_t)size;
        total += size;
    }
    char *end = fabric->address = malloc(total);
    fabric->address_size = end ? total : 0;
    if (end)
        end = mempcpy(end, &head, sizeof head);
    for (size_t i = 0; end && i < DCP_LENGTH(head.sizes); i++)
        if (head.sizes[i])
            end = mempcpy(end, addresses[i], head.sizes[i]);
}

dc_status dcd_workers_open(struct dcd_fabric *fabric, const struct dcd_worker_handler *handler,
                           void (*make_room)(struct dcd_fabric *), struct dcp_error *error) {
    struct dcd_port ports[DCD_MAX_RAILS];
    size_t count = dcd_ports_find(fabric->options.config, fabric->interface, ports);
    char devices[2 * sizeof ports->name];
    choose_devices(fabric, ports, count, devices, sizeof devices);
    struct dcd_worker_options options = {.ucx = &fabric->ucx,
                                         .devices = devices,
                                         .is_rdma = first_port_up(ports, count, true) != NULL,
                                         .handler = handler,
                                         .context = fabric};
    struct dcd_worker *worker = NULL;
    fabric->ports_seen_up = mask_of_ports_up(ports, count);
    const char *comma = strchr(devices, ',');
    DCP_TRY(check_free_port(fabric->options.config, comma ? comma + 1 : devices, error));
    DCP_TRY(dcd_worker_open(&options, &worker, error));
    make_room(fabric);
    fabric->worker = worker;
    snprintf(fabric->main_rail, sizeof fabric->main_rail, "%.*s", (int)strcspn(devices, ","),
             devices);
    add_transports(fabric, worker);
    memcpy(fabric->ports, ports, count * sizeof *ports);
    fabric->rail_count = count;
    fabric->is_large = fabric->options.config->cluster.node_count > LARGEST_SMALL_CLUSTER;
    for (unsigned rail = 0; rail < count; rail++)
        open_rail(fabric, rail);
    write_address(fabric);
    return DC_OK;
}

void dcd_workers_close(struct dcd_fabric *fabric) {
    for (size_t rail = 0; rail < fabric->rail_count; rail++) {
        if (fabric->rails[rail])
            dcd_rail_free(fabric->rails[rail]);
        fabric->rails[rail] = NULL;
    }
    dcd_worker_free(fabric->worker);
    free(fabric->address);
    fabric->worker = NULL;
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

static bool give_to_loop(struct dcd_neighbour *neighbour, const char *address, size_t size) {
    void *copy = size ? malloc(size) : NULL;
    if (copy)
        dcd_worker_set_address(neighbour->fabric->worker, neighbour->host,
                               memcpy(copy, address, size));
    return copy != NULL;
}

/* Each rail talks to the peer's rail of the same number, if that is of the same kind. */
bool dcd_workers_connect(struct dcd_neighbour *neighbour, uint32_t version, const char *address,
                         size_t size) {
    const struct dcd_fabric *fabric = neighbour->fabric;
    struct address_head head;
    if (version < 2)
        return give_to_loop(neighbour, address, size);
    if (size < sizeof head)
        return false;
    memcpy(&head, address, sizeof head);
    uint64_t total = sizeof head;
    for (size_t i = 0; i < DCP_LENGTH(head.sizes); i++)
        total += head.sizes[i];
    if (total != size || !give_to_loop(neighbour, address + sizeof head, head.sizes[0]))
        return false;
    address += sizeof head + head.sizes[0];
    uint32_t unlike = head.rdma_rails ^ fabric->rdma_rails;
    if (head.is_large != fabric->is_large && fabric->rdma_rails) {
        unlike |= fabric->rdma_rails;
        dcd_log(DCD_WARNING,
                "the RDMA rails to %s are not used, since only one of the two daemons started with "
                "more than %d nodes; restart the one that started first",
                dcd_config_host_name(fabric->options.config, neighbour->host),
                LARGEST_SMALL_CLUSTER);
    }
    for (unsigned rail = 0; rail < fabric->rail_count; address += head.sizes[++rail])
        if (fabric->rails[rail] && head.sizes[1 + rail] && !(unlike >> rail & 1) &&
            dcd_path_connect(&neighbour->paths[rail], address, head.sizes[1 + rail]))
            neighbour->rails |= 1U << rail;
    neighbour->takes_notes = true;
    return true;
}

const void *dcd_fabric_address(const struct dcd_fabric *fabric, uint32_t version, size_t *size) {
    if (version < 2)
        return dcd_worker_address(fabric->worker, size);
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

const char *dcd_fabric_main_rail(const struct dcd_fabric *fabric) {
    return fabric->main_rail;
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
