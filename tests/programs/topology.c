/* What a daemon makes of the machine in HWLOC_XMLFILE: topology PORT...
 *
 * It prints each GPU's ports and the kind of path to the first of them, then those of a GPU that
 * does not exist, and then the CPUs of a thread that has been bound near the first port. */
#include "daemon/base/topology.h"

#include <sched.h>
#include <stdio.h>

static void print_gpu(const struct dcd_topology *topology, const char *bus_id,
                      const char *const *ports, size_t count) {
    static const char *const paths[] = {"switch", "bridge", "numa", "package", "unknown", "across"};
    uint32_t nearest = dcd_topology_nearest(topology, bus_id, ports, count);
    for (size_t i = 0; i < count; i++)
        if (nearest >> i & 1)
            printf("%zu ", i);
    puts(paths[dcd_topology_path(topology, bus_id, ports[__builtin_ctz(nearest)])]);
}

int main(int argc, char **argv) {
    const char *const *ports = (const char *const *)argv + 1;
    struct dcd_topology *topology = dcd_topology_load();
    for (size_t i = 0; dcd_topology_gpu(topology, i); i++)
        print_gpu(topology, dcd_topology_gpu(topology, i), ports, (size_t)argc - 1);
    print_gpu(topology, "", ports, (size_t)argc - 1);
    dcd_topology_bind_near(topology, ports[0]);
    cpu_set_t cpus;
    sched_getaffinity(0, sizeof cpus, &cpus);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &cpus))
            printf("%d ", cpu);
    putchar('\n');
    dcd_topology_free(topology);
    return 0;
}
