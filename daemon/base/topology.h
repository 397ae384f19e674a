/* Where the machine's GPUs, network adapters and CPUs lie, as hwloc sees it. A topology never
 * changes, so any thread may ask. NULL stands for one of which nothing is known. */
#ifndef DCD_BASE_TOPOLOGY_H
#define DCD_BASE_TOPOLOGY_H

#include <stddef.h>
#include <stdint.h>

struct dcd_topology;

/* What lies between a GPU and an adapter, from the nearest to the farthest. */
enum dcd_pci_path {
    DCD_PCI_SWITCH,
    DCD_PCI_HOST_BRIDGE,
    DCD_PCI_NUMA_NODE,
    DCD_PCI_PACKAGE,
    DCD_PCI_UNKNOWN,
    DCD_PCI_ACROSS_PACKAGES
};

/* Reads all of /sys/bus/pci and changes the environment, so it is for start-up. If it fails, it
 * warns and returns NULL. */
struct dcd_topology *dcd_topology_load(void);
void dcd_topology_free(struct dcd_topology *topology);

/* The bus id of each NVIDIA GPU, such as 0000:3b:00.0, and NULL after the last. */
const char *dcd_topology_gpu(const struct dcd_topology *topology, size_t index);

/* A bit for each of up to 32 ports, such as eth0 or mlx5_0:1, that this GPU should use: the nearest
 * ones, or its share of them if they are also the nearest to other GPUs. All of them if the GPU, or
 * every port, is unknown. It takes some microseconds. */
uint32_t dcd_topology_nearest(const struct dcd_topology *topology, const char *gpu_bus_id,
                              const char *const *port_names, size_t count);

enum dcd_pci_path dcd_topology_path(const struct dcd_topology *topology, const char *gpu_bus_id,
                                    const char *port_name);

/* Keeps the calling thread on those of its CPUs that are near the port, if there are any. */
void dcd_topology_bind_near(const struct dcd_topology *topology, const char *port_name);

#endif
