/* One request a connection, of which only the first line matters. */
#include "daemon/inspect/metrics/exporter.h"

#include "daemon/inspect/metrics/metrics.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define MOST_VISITS 32
#define VISIT_MS 10000
#define REQUEST_SIZE 8192

struct dcd_exporter {
    uv_tcp_t server;
    struct dcd *dcd;
    struct dcp_list visits;
    size_t count;
};

struct visit {
    uv_tcp_t tcp;
    struct dcp_list link;
    struct dcd_exporter *exporter; /* NULL once it is being closed */
    uv_timer_t deadline;
    uv_write_t write;
    unsigned handles;
    char head[256], *body;
    size_t filled;
    char request[REQUEST_SIZE + 1];
};

static void on_closed(uv_handle_t *handle) {
    struct visit *visit = handle->data;
    if (--visit->handles)
        return;
    free(visit->body);
    free(visit);
}

static void end_visit(struct visit *visit) {
    if (!visit->exporter)
        return;
    visit->exporter->count--;
    visit->exporter = NULL;
    dcp_list_remove(&visit->link);
    uv_close((uv_handle_t *)&visit->tcp, on_closed);
    uv_close((uv_handle_t *)&visit->deadline, on_closed);
}

static void on_deadline(uv_timer_t *timer) {
    end_visit(timer->data);
}

static void on_written(uv_write_t *write, int status) {
    (void)status;
    end_visit(write->handle->data);
}

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

/* NULL for a request for the metrics. */
static const char *refusal_of(const char *request, bool complete) {
    if (!complete)
        return "431 Request Header Fields Too Large";
    if (!starts_with(request, "GET ") && !starts_with(request, "HEAD "))
        return "405 Method Not Allowed";
    const char *path = strchr(request, ' ') + 1;
    return starts_with(path, "/metrics ") || starts_with(path, "/metrics?") ? NULL
                                                                            : "404 Not Found";
}

static void respond(struct visit *visit, bool complete) {
    const char *refusal = refusal_of(visit->request, complete);
    size_t size = 0;
    FILE *out = open_memstream(&visit->body, &size);
    if (out && refusal)
        fprintf(out, "%s: dcd serves GET /metrics\n", refusal);
    else if (out)
        dcd_metrics_print(out, &(struct dcd_client){.dcd = visit->exporter->dcd, .admin = true});
    if (!out || fclose(out) != 0) {
        end_visit(visit);
        return;
    }
    snprintf(visit->head, sizeof visit->head,
             "HTTP/1.1 %s\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
             "Content-Length: %zu\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n",
             refusal ? refusal : "200 OK", size);
    uv_buf_t parts[] = {{visit->head, strlen(visit->head)}, {visit->body, size}};
    unsigned count = starts_with(visit->request, "HEAD ") ? 1 : 2;
    uv_read_stop((uv_stream_t *)&visit->tcp);
    if (uv_write(&visit->write, (uv_stream_t *)&visit->tcp, parts, count, on_written) < 0)
        end_visit(visit);
}

static void on_allocate(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer) {
    (void)suggested;
    struct visit *visit = handle->data;
    *buffer = (uv_buf_t){visit->request + visit->filled, REQUEST_SIZE - visit->filled};
}

static void on_read(uv_stream_t *stream, ssize_t size, const uv_buf_t *buffer) {
    (void)buffer;
    struct visit *visit = stream->data;
    if (size < 0) {
        end_visit(visit);
        return;
    }
    visit->filled += (size_t)size;
    bool complete = strstr(visit->request, "\n\r\n") || strstr(visit->request, "\n\n");
    if (complete || visit->filled == REQUEST_SIZE)
        respond(visit, complete);
}

static void on_connection(uv_stream_t *server, int status) {
    struct dcd_exporter *exporter = server->data;
    struct visit *visit = status == 0 ? calloc(1, sizeof *visit) : NULL;
    if (!visit)
        return;
    /* Making room, rather than refusing, keeps idle callers from locking the scraper out. */
    if (exporter->count == MOST_VISITS)
        end_visit(DCP_FIRST(struct visit, &exporter->visits));
    uv_tcp_init(server->loop, &visit->tcp);
    uv_timer_init(server->loop, &visit->deadline);
    visit->tcp.data = visit->deadline.data = visit;
    visit->handles = 2;
    visit->exporter = exporter;
    exporter->count++;
    dcp_list_append(&exporter->visits, &visit->link);
    uv_timer_start(&visit->deadline, on_deadline, VISIT_MS, 0);
    if (uv_accept(server, (uv_stream_t *)&visit->tcp) < 0 ||
        uv_read_start((uv_stream_t *)&visit->tcp, on_allocate, on_read) < 0)
        end_visit(visit);
}

dc_status dcd_exporter_open(struct dcd *dcd, struct dcd_exporter **exporter,
                            struct dcp_error *error) {
    const char *host = dcd->config.metrics.address;
    int port = (int)dcd->config.metrics.port;
    struct dcd_exporter *made = *exporter = port ? malloc(sizeof *made) : NULL;
    if (!made)
        return port ? dcp_fail_memory(error) : DC_OK;
    *made = (struct dcd_exporter){.dcd = dcd};
    dcp_list_init(&made->visits);
    uv_tcp_init(dcd->loop, &made->server);
    made->server.data = made;
    struct sockaddr_storage address;
    int status = strchr(host, ':') ? uv_ip6_addr(host, port, (struct sockaddr_in6 *)&address)
                                   : uv_ip4_addr(host, port, (struct sockaddr_in *)&address);
    if (status == 0)
        status = uv_tcp_bind(&made->server, (const struct sockaddr *)&address, 0);
    if (status == 0)
        status = uv_listen((uv_stream_t *)&made->server, MOST_VISITS, on_connection);
    if (status < 0)
        return dcp_fail(error, DC_ERR_SYSTEM,
                        "cannot serve metrics at %s port %d: %s; check metrics.address and "
                        "metrics.port",
                        host, port, uv_strerror(status));
    return DC_OK;
}

static void on_server_closed(uv_handle_t *handle) {
    free(handle->data);
}

void dcd_exporter_close(struct dcd_exporter *exporter) {
    if (!exporter)
        return;
    DCP_EACH (struct visit, visit, &exporter->visits)
        end_visit(visit);
    uv_close((uv_handle_t *)&exporter->server, on_server_closed);
}
