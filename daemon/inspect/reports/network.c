#include "daemon/inspect/reports/network.h"

#include "daemon/base/topology.h"
#include "daemon/fabric/fabric.h"
#include "daemon/fabric/library.h"
#include "daemon/inspect/reports/json.h"
#include "proto/base/text.h"

#include <string.h>

struct dcd_rail_totals dcd_rail_totals(const struct dcd *dcd, unsigned rail) {
    struct dcd_rail_totals totals = {0};
    for (uint32_t host = 0; host < dcd->config.cluster.node_count; host++) {
        struct dcd_path_state path = dcd_fabric_path(dcd->fabric, host, rail);
        totals.sent += path.sent;
        totals.received += path.received;
        if (path.trouble && !totals.troubled_peers++)
            totals.first_troubled = host;
    }
    return totals;
}

static void add_transports(cJSON *array, const struct dcd *dcd) {
    size_t count = 0;
    const struct dcd_transport *found =
        dcd->fabric ? dcd_fabric_transports(dcd->fabric, &count) : NULL;
    for (size_t i = 0; i < count; i++) {
        cJSON *item = dcd_json_item(array);
        dcd_json_text(item, "name", found[i].name);
        dcd_json_text(item, "network_device", found[i].device);
    }
}

static void add_rail(cJSON *item, const struct dcd *dcd, const struct dcd_port *port,
                     unsigned rail) {
    struct dcd_rail_totals totals = dcd_rail_totals(dcd, rail);
    char trouble[256] = "";
    if (totals.troubled_peers)
        snprintf(trouble, sizeof trouble, "to %s%s: %s", dcd_host_name(dcd, totals.first_troubled),
                 totals.troubled_peers > 1 ? " and others" : "",
                 dcd_fabric_path(dcd->fabric, totals.first_troubled, rail).trouble);
    dcd_json_text(item, "name", port->name);
    cJSON_AddBoolToObject(item, "rdma", port->is_rdma);
    cJSON_AddBoolToObject(
        item, "main",
        strcmp(port->name, dcd_fabric_main_rail(dcd->fabric, dcd_this_host(dcd))) == 0);
    dcd_json_text(item, "state", port->is_up ? "up" : "down");
    dcd_json_count(item, "sent_bytes", totals.sent);
    dcd_json_count(item, "received_bytes", totals.received);
    dcd_json_text(item, "trouble", *trouble ? trouble : NULL);
}

static void add_link(cJSON *status, const struct dcd *dcd) {
    struct dcp_link link = dcd->fabric ? dcd_fabric_link(dcd->fabric) : (struct dcp_link){0};
    if (!link.bytes_per_second) {
        cJSON_AddNullToObject(status, "link");
        return;
    }
    cJSON *item = cJSON_AddObjectToObject(status, "link");
    dcd_json_seconds(item, "latency_seconds", link.hop_nanoseconds);
    dcd_json_count(item, "bytes_per_second", link.bytes_per_second);
    dcd_json_count(item, "rails", link.rails);
}

static void add_nearest_rails(cJSON *array, const struct dcd_topology *topology,
                              const struct dcd_port *ports, size_t count) {
    static const char *const paths[] = {
        [DCD_PCI_SWITCH] = "pcie_switch",  [DCD_PCI_HOST_BRIDGE] = "host_bridge",
        [DCD_PCI_NUMA_NODE] = "numa_node", [DCD_PCI_PACKAGE] = "socket",
        [DCD_PCI_UNKNOWN] = "unknown",     [DCD_PCI_ACROSS_PACKAGES] = "across_sockets"};
    const char *names[DCD_MAX_RAILS], *gpu = NULL;
    size_t up = 0;
    for (size_t i = 0; i < count; i++)
        if (ports[i].is_up)
            names[up++] = ports[i].name;
    for (size_t index = 0; up && (gpu = dcd_topology_gpu(topology, index)); index++) {
        uint32_t nearest = dcd_topology_nearest(topology, gpu, names, up);
        char list[DCD_MAX_RAILS * sizeof ports->name] = "";
        for (size_t i = 0; i < up; i++)
            if (nearest >> i & 1)
                dcp_text_append(list, sizeof list, "%s%s", *list ? "," : "", names[i]);
        cJSON *item = dcd_json_item(array);
        dcd_json_text(item, "bus_id", gpu);
        dcd_json_text(item, "rails", list);
        dcd_json_text(item, "path",
                      paths[dcd_topology_path(topology, gpu, names[__builtin_ctz(nearest)])]);
    }
}

void dcd_json_network(cJSON *status, const struct dcd *dcd) {
    size_t count = 0;
    const struct dcd_port *ports = dcd->fabric ? dcd_fabric_ports(dcd->fabric, &count) : NULL;
    dcd_json_text(status, "ucx_version", dcd_ucx_version());
    add_transports(cJSON_AddArrayToObject(status, "transports"), dcd);
    cJSON *rails = cJSON_AddArrayToObject(status, "rails");
    for (unsigned rail = 0; rail < count; rail++)
        add_rail(dcd_json_item(rails), dcd, &ports[rail], rail);
    add_link(status, dcd);
    add_nearest_rails(cJSON_AddArrayToObject(status, "nearest_rails"), dcd->topology, ports, count);
}
