/* The loop's own workers: their devices, and how the loop polls them and sleeps on them. */
#include "daemon/fabric/state.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

/* Between looks at a worker without events. With no job only a probe can come, which may wait. */
#define BUSY_LOOK_MS 1
#define IDLE_LOOK_MS 250
#define NOT_A_RAIL UINT32_MAX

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

/* An RDMA port has no address, and passes. */
dc_status dcd_check_free_port(const struct dcd_config *config, const char *device,
                              struct dcp_error *error) {
    if (!config->network.first_port || can_bind(config, device))
        return DC_OK;
    return dcp_fail(error, DC_ERR_SYSTEM,
                    "network.ports has no free port on %s; it needs 3, and more if the daemon "
                    "restarts often",
                    device);
}

/* ---- Opening and closing */

/* Of the ports of that kind that are up, the one with that number; or NULL. */
static const struct dcd_port *port_up(const struct dcd_port *ports, size_t count, bool is_rdma,
                                      unsigned number) {
    for (size_t i = 0; i < count; i++)
        if (ports[i].is_up && ports[i].is_rdma == is_rdma && number-- == 0)
            return &ports[i];
    return NULL;
}

/* For the peers that RDMA does not reach. */
static const char *spare_interface(const struct dcd_fabric *fabric, const struct dcd_port *ports,
                                   size_t count) {
    const struct dcd_config *config = fabric->options.config;
    const struct dcd_port *named = port_up(ports, count, false, 0);
    if (named)
        return named->name;
    return !config->network.devices && dcd_config_admits_tcp(config) ? fabric->interface : NULL;
}

static void wake(const struct dcd_fabric *fabric) {
    fabric->options.handler->wake(fabric->options.context);
}

/* If no port is up, UCX is left to say what is wrong with the first. */
dc_status dcd_main_open(struct dcd_fabric *fabric, const struct dcd_worker_handler *handler,
                        const struct dcd_port *ports, size_t count, unsigned number,
                        struct dcd_main **result, struct dcp_error *error) {
    bool is_rdma = port_up(ports, count, true, 0) != NULL;
    const struct dcd_port *port = port_up(ports, count, is_rdma, number);
    if (!port && number)
        return DC_OK;
    const char *spare =
        !number && (is_rdma || !port) ? spare_interface(fabric, ports, count) : NULL;
    struct dcd_main made = {.port = port ? *port : ports[0],
                            .id = port ? (uint32_t)(port - ports) << 1 | is_rdma : NOT_A_RAIL,
                            .is_used = number == 0};
    if (!port && spare)
        snprintf(made.port.name, sizeof made.port.name, "%s", spare);
    char devices[2 * sizeof port->name];
    snprintf(devices, sizeof devices, "%s%s%s", made.port.name, port && spare ? "," : "",
             port && spare ? spare : "");
    DCP_TRY(dcd_check_free_port(fabric->options.config, spare ? spare : made.port.name, error));
    struct dcd_worker_options options = {.ucx = &fabric->ucx,
                                         .devices = devices,
                                         .is_rdma = is_rdma,
                                         .handler = handler,
                                         .context = fabric};
    DCP_TRY(dcd_worker_open(&options, &made.worker, error));
    struct dcd_main *main = malloc(sizeof *main);
    if (!main) {
        dcd_worker_free(made.worker);
        return dcp_fail_memory(error);
    }
    *main = made;
    uv_poll_init(fabric->options.loop, &main->poll, dcd_worker_fd(main->worker));
    main->poll.data = fabric;
    *result = main;
    wake(fabric);
    return DC_OK;
}

static void on_closed(uv_handle_t *poll) {
    free(poll);
}

void dcd_main_close(struct dcd_main *main) {
    uv_close((uv_handle_t *)&main->poll, on_closed);
    dcd_worker_free(main->worker);
}

/* ---- Polling and sleeping */

bool dcd_mains_progress(struct dcd_fabric *fabric) {
    bool moved = false;
    for (unsigned i = 0; i < DCD_MAINS; i++)
        if (fabric->mains[i] && fabric->mains[i]->is_used)
            moved |= dcd_worker_progress(fabric->mains[i]->worker);
    return moved;
}

/* From here on the fabric is polled, until dcd_mains_sleep starts this again. */
static void on_event(uv_poll_t *poll, int status, int events) {
    (void)status;
    (void)events;
    uv_poll_stop(poll);
    wake(poll->data);
}

static void on_look(uv_timer_t *look) {
    wake(look->data);
}

bool dcd_mains_sleep(struct dcd_fabric *fabric) {
    const struct dcd_fabric_options *options = &fabric->options;
    for (unsigned i = 0; i < DCD_MAINS; i++) {
        struct dcd_main *main = fabric->mains[i];
        if (!main || !main->is_used)
            continue;
        if (!dcd_worker_arm(main->worker))
            return false;
        if (!uv_is_active((uv_handle_t *)&main->poll))
            uv_poll_start(&main->poll, UV_READABLE, on_event);
        if (dcd_worker_has_events(main->worker))
            continue;
        bool is_busy =
            options->handler->is_in_use(options->context) || !dcp_list_empty(&fabric->busy);
        uv_timer_start(&fabric->look, on_look, is_busy ? BUSY_LOOK_MS : IDLE_LOOK_MS, 0);
    }
    return true;
}
