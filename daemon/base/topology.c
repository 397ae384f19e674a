#include "daemon/base/topology.h"

#include "daemon/base/log.h"
#include "proto/base/util.h"

#include <assert.h>
#include <errno.h>
#include <hwloc.h>
#include <hwloc/glibc-sched.h>
#include <limits.h>
#include <stdbool.h>
#include <unistd.h>

#define MOST_GPUS 64
#define MOST_PORTS 32
#define NVIDIA 0x10de
#define DISPLAY_CLASS 0x03

struct dcd_topology {
    hwloc_topology_t machine;
    size_t gpu_count;
    struct {
        hwloc_obj_t device;
        char bus_id[24];
    } gpus[MOST_GPUS];
};

static int discover(hwloc_topology_t *machine) {
    /* The first five would load a GPU's driver. The last visits every CPU, and adds nothing. */
    static const char *const unwanted[] = {"cuda", "nvml", "opencl", "gl", "rsmi", "x86"};
    /* Merely opening a plugin loads the libraries that it links. hwloc reads /sys without any. */
    setenv("HWLOC_PLUGINS_PATH", "", 1);
    if (hwloc_topology_init(machine) < 0)
        return -1;
    for (size_t i = 0; i < DCP_LENGTH(unwanted); i++)
        hwloc_topology_set_components(*machine, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST,
                                      unwanted[i]);
    hwloc_topology_set_cache_types_filter(*machine, HWLOC_TYPE_FILTER_KEEP_NONE);
    hwloc_topology_set_io_types_filter(*machine, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
    /* A device lies where it lies, even if the daemon may not run there. */
    hwloc_topology_set_flags(*machine, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
    return hwloc_topology_load(*machine);
}

static void list_gpus(struct dcd_topology *topology) {
    for (hwloc_obj_t device = NULL; (device = hwloc_get_next_pcidev(topology->machine, device));) {
        const struct hwloc_pcidev_attr_s *pci = &device->attr->pcidev;
        if (pci->vendor_id != NVIDIA || pci->class_id >> 8 != DISPLAY_CLASS ||
            topology->gpu_count == MOST_GPUS)
            continue;
        topology->gpus[topology->gpu_count].device = device;
        snprintf(topology->gpus[topology->gpu_count++].bus_id, sizeof topology->gpus->bus_id,
                 "%04x:%02x:%02x.%x", pci->domain, pci->bus, pci->dev, pci->func);
    }
}

/* Reading every PCI device takes long. With no GPU and one NUMA node, all is equally near. */
static bool matters(void) {
    return getenv("HWLOC_XMLFILE") || access("/proc/driver/nvidia", F_OK) == 0 ||
           access("/sys/devices/system/node/node1", F_OK) == 0;
}

struct dcd_topology *dcd_topology_load(void) {
    if (!matters())
        return NULL;
    struct dcd_topology *topology = calloc(1, sizeof *topology);
    if (!topology || discover(&topology->machine) < 0) {
        dcd_log(DCD_WARNING, "every GPU will use every rail, since hwloc cannot read %s: %s",
                getenv("HWLOC_XMLFILE") ? "HWLOC_XMLFILE" : "the machine", strerror(errno));
        dcd_topology_free(topology);
        return NULL;
    }
    list_gpus(topology);
    return topology;
}

void dcd_topology_free(struct dcd_topology *topology) {
    if (topology && topology->machine)
        hwloc_topology_destroy(topology->machine);
    free(topology);
}

const char *dcd_topology_gpu(const struct dcd_topology *topology, size_t index) {
    return topology && index < topology->gpu_count ? topology->gpus[index].bus_id : NULL;
}

static hwloc_obj_t find_gpu(const struct dcd_topology *topology, const char *bus_id) {
    return topology ? hwloc_get_pcidev_by_busidstring(topology->machine, bus_id) : NULL;
}

/* NULL also for an interface that is no PCI device itself, such as a bond. */
static hwloc_obj_t find_adapter(const struct dcd_topology *topology, const char *port_name) {
    size_t length = strcspn(port_name, ":");
    for (hwloc_obj_t device = NULL;
         topology && (device = hwloc_get_next_osdev(topology->machine, device));)
        if (device->name && strncmp(device->name, port_name, length) == 0 && !device->name[length])
            return device->parent->type == HWLOC_OBJ_PCI_DEVICE ? device->parent : NULL;
    return NULL;
}

static hwloc_const_cpuset_t cpus_near(const struct dcd_topology *topology, hwloc_obj_t device) {
    return hwloc_get_non_io_ancestor_obj(topology->machine, device)->cpuset;
}

/* Whether one NUMA node, or one package, holds both devices. */
static bool share(const struct dcd_topology *topology, hwloc_obj_type_t type, hwloc_obj_t a,
                  hwloc_obj_t b) {
    for (hwloc_obj_t each = NULL;
         (each = hwloc_get_next_obj_by_type(topology->machine, type, each));)
        if (hwloc_bitmap_isincluded(cpus_near(topology, a), each->cpuset) &&
            hwloc_bitmap_isincluded(cpus_near(topology, b), each->cpuset))
            return true;
    return false;
}

static bool is_behind(hwloc_obj_t bridge, hwloc_obj_t device) {
    while (device && device != bridge)
        device = device->parent;
    return device;
}

struct distance {
    enum dcd_pci_path path;
    unsigned bridges; /* that a packet climbs, which tells nested switches apart */
};

static struct distance measure(const struct dcd_topology *topology, hwloc_obj_t gpu,
                               hwloc_obj_t adapter) {
    if (!gpu || !adapter)
        return (struct distance){.path = DCD_PCI_UNKNOWN};
    unsigned bridges = 0;
    for (hwloc_obj_t above = gpu->parent; above->type == HWLOC_OBJ_BRIDGE;
         above = above->parent, bridges++) {
        bool is_host = above->attr->bridge.upstream_type == HWLOC_OBJ_BRIDGE_HOST;
        if (is_behind(above, adapter))
            return (struct distance){is_host ? DCD_PCI_HOST_BRIDGE : DCD_PCI_SWITCH, bridges};
    }
    if (share(topology, HWLOC_OBJ_NUMANODE, gpu, adapter))
        return (struct distance){.path = DCD_PCI_NUMA_NODE};
    if (share(topology, HWLOC_OBJ_PACKAGE, gpu, adapter))
        return (struct distance){.path = DCD_PCI_PACKAGE};
    /* A hypervisor often does not say to which package a device belongs. */
    bool are_placed = share(topology, HWLOC_OBJ_PACKAGE, gpu, gpu) &&
                      share(topology, HWLOC_OBJ_PACKAGE, adapter, adapter);
    return (struct distance){.path = are_placed ? DCD_PCI_ACROSS_PACKAGES : DCD_PCI_UNKNOWN};
}

enum dcd_pci_path dcd_topology_path(const struct dcd_topology *topology, const char *gpu_bus_id,
                                    const char *port_name) {
    return measure(topology, find_gpu(topology, gpu_bus_id), find_adapter(topology, port_name))
        .path;
}

struct choice {
    uint32_t ports; /* 0 if no adapter is known */
    unsigned cost;
};

static struct choice choose(const struct dcd_topology *topology, hwloc_obj_t gpu,
                            const hwloc_obj_t *adapters, size_t count) {
    struct choice best = {.cost = UINT_MAX};
    for (size_t i = 0; i < count; i++) {
        struct distance distance = measure(topology, gpu, adapters[i]);
        unsigned cost = adapters[i] ? distance.path << 8 | distance.bridges : UINT_MAX;
        if (cost < best.cost)
            best = (struct choice){.cost = cost};
        if (adapters[i] && cost == best.cost)
            best.ports |= 1U << i;
    }
    return best;
}

/* The part of `ports` that falls to one of several GPUs. Each gets at least one. */
static uint32_t deal(uint32_t ports, unsigned position, unsigned gpus) {
    unsigned count = (unsigned)__builtin_popcount(ports), first = position * count / gpus;
    uint64_t end = dcp_max((position + 1) * count / gpus, first + 1);
    uint32_t part = 0;
    for (unsigned i = 0; i < end; i++, ports &= ports - 1)
        if (i >= first)
            part |= ports & -ports;
    return part;
}

uint32_t dcd_topology_nearest(const struct dcd_topology *topology, const char *gpu_bus_id,
                              const char *const *port_names, size_t count) {
    assert(count <= MOST_PORTS);
    hwloc_obj_t gpu = find_gpu(topology, gpu_bus_id), adapters[MOST_PORTS] = {0};
    for (size_t i = 0; i < count; i++)
        adapters[i] = find_adapter(topology, port_names[i]);
    struct choice own = choose(topology, gpu, adapters, count);
    if (!gpu || !own.ports)
        return (uint32_t)((UINT64_C(1) << count) - 1);
    unsigned others = 0, position = 0;
    for (size_t i = 0; i < topology->gpu_count; i++) {
        hwloc_obj_t other = topology->gpus[i].device;
        struct choice theirs = choose(topology, other, adapters, count);
        if (other != gpu && theirs.ports == own.ports && theirs.cost >> 8 == own.cost >> 8) {
            others++;
            position += other->logical_index < gpu->logical_index;
        }
    }
    return deal(own.ports, position, others + 1);
}

void dcd_topology_bind_near(const struct dcd_topology *topology, const char *port_name) {
    hwloc_obj_t adapter = find_adapter(topology, port_name);
    cpu_set_t allowed, near;
    if (!adapter || sched_getaffinity(0, sizeof allowed, &allowed) < 0)
        return;
    hwloc_cpuset_to_glibc_sched_affinity(topology->machine, cpus_near(topology, adapter), &near,
                                         sizeof near);
    CPU_AND(&near, &near, &allowed);
    if (CPU_COUNT(&near) > 0)
        sched_setaffinity(0, sizeof near, &near);
}
