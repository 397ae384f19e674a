#include "client/dcctl/cli/output.h"
#include "client/dcctl/doctor/examination.h"
#include "proto/base/rlimit.h"
#include "proto/base/text.h"
#include "proto/base/units.h"
#include "proto/base/util.h"

#include <inttypes.h>
#include <string.h>

static bool is_rdma(const char *name) {
    return strncmp(name, "rc_", 3) == 0 || strncmp(name, "dc_", 3) == 0 ||
           strncmp(name, "ud_", 3) == 0 || strcmp(name, "srd") == 0;
}

static void check_transports(struct dcctl_examination *exam) {
    char transports[1000] = "";
    bool has_rdma = false;
    DCCTL_EACH (each, dcctl_item(exam->state, "transports")) {
        has_rdma |= is_rdma(dcctl_text(each, "name"));
        dcp_text_append(transports, sizeof transports, "%s%s/%s", *transports ? ", " : "",
                        dcctl_text(each, "name"), dcctl_text(each, "network_device"));
    }
    uint64_t lockable = DCP_UNLIMITED;
    if (!has_rdma)
        dcctl_add_finding(
            exam, "network", DCCTL_DOUBTFUL, dcctl_format("UCX has no RDMA, only %s", transports),
            dcctl_format(
                "%s", dcctl_count_files("/dev/infiniband/uverbs*")
                          ? "There is an adapter: check `ibv_devinfo`, network.devices and "
                            "network.transports, and restart dcd."
                          : "If the node has an adapter, install rdma-core and load ib_uverbs."));
    else if (dcctl_daemon_limit(exam, "Max locked memory", &lockable) && lockable != DCP_UNLIMITED)
        dcctl_add_finding(exam, "network", DCCTL_DOUBTFUL,
                          dcctl_format("RDMA locks memory, and the daemon may lock only %s",
                                       dcp_format_size(lockable).text),
                          dcctl_format("Set LimitMEMLOCK=infinity, or `ulimit -l unlimited`."));
    else if (strncmp(dcctl_text(exam->state, "ucx_version"), "1.13.", 5) == 0)
        dcctl_add_finding(
            exam, "network", DCCTL_DOUBTFUL,
            dcctl_format("UCX 1.13 can abort if a peer fails while RDMA connects to it"),
            dcctl_format("Install a later UCX, and name it in network.ucx."));
    else
        dcctl_add_finding(exam, "network", DCCTL_FINE, dcctl_format("UCX has %s", transports),
                          NULL);
}

static void check_peer(struct dcctl_examination *exam, const cJSON *peer) {
    const char *name = dcctl_text(peer, "name"), *trouble = dcctl_text(peer, "trouble");
    bool up = strcmp(dcctl_text(peer, "state"), "up") == 0;
    dcctl_add_finding(
        exam, "peer", up ? DCCTL_FINE : DCCTL_BROKEN,
        dcctl_format("%s (%s, port %" PRIu64 ") is %s%s%s", name, dcctl_text(peer, "address"),
                     dcctl_number(peer, "port"), dcctl_text(peer, "state"), *trouble ? ": " : "",
                     trouble),
        up ? NULL
           : dcctl_format("Check that dcd runs on %s with the same cluster file and key, and that "
                          "no firewall blocks the port.",
                          name));
}

static void check_nearest_rails(struct dcctl_examination *exam, const cJSON *gpu) {
    static const char *const ways[][2] = {{"pcie_switch", "through a PCIe switch"},
                                          {"host_bridge", "through a host bridge"},
                                          {"numa_node", "within a NUMA node"},
                                          {"socket", "within a socket"},
                                          {"across_sockets", "across sockets"}};
    const char *path = dcctl_text(gpu, "path"), *way = "by a way that is not known";
    for (size_t i = 0; i < DCP_LENGTH(ways); i++)
        if (strcmp(path, ways[i][0]) == 0)
            way = ways[i][1];
    bool is_far = strcmp(path, "across_sockets") == 0;
    dcctl_add_finding(exam, "affinity", is_far ? DCCTL_DOUBTFUL : DCCTL_FINE,
                      dcctl_format("GPU %s reaches %s %s", dcctl_text(gpu, "bus_id"),
                                   dcctl_text(gpu, "rails"), way),
                      is_far
                          ? dcctl_format("If its socket has an adapter, bring that up and add it "
                                         "to network.devices.")
                          : NULL);
}

void dcctl_check_network(struct dcctl_examination *exam) {
    const cJSON *peers = dcctl_item(exam->state, "peers");
    if (cJSON_GetArraySize(peers) > 0)
        check_transports(exam);
    DCCTL_EACH (gpu, dcctl_item(exam->state, "nearest_rails"))
        check_nearest_rails(exam, gpu);
    DCCTL_EACH (peer, peers)
        check_peer(exam, peer);
}
