/* A rail: one network device with a UCX worker and a thread of its own, which moves pieces of
 * payloads. It decides nothing. The loop gives it orders, and takes its reports from an inbox that
 * all rails share. Every function here is for the loop's thread. */
#ifndef DCD_FABRIC_RAIL_H
#define DCD_FABRIC_RAIL_H

#include "daemon/base/index.h"
#include "daemon/fabric/fabric.h"
#include "proto/base/list.h"

#include <stdatomic.h>

struct dcd_rail;

/* A range of memory that each rail registers when it first needs to. */
struct dcd_region {
    struct dcd_memory memory;
    atomic_uint references;
    struct dcd_registration {
        struct dcp_list link; /* in the orders to drop it */
        struct dcd_region *region;
        struct dcd_handle *handle; /* that new pieces get, or NULL */
    } by_rail[DCD_MAX_RAILS];
};

/* A region starts a block from malloc, which the last reference frees. */
void dcd_region_unref(struct dcd_region *region);

/* A piece has ended, or a connection has failed. */
struct dcd_report {
    struct dcp_list link;
    struct dcd_piece *piece; /* or NULL */
    unsigned rail;
    uint32_t host, connection;
    const char *failure;  /* a static string, or NULL */
    uint64_t time;        /* at which the piece ended */
    bool is_unregistered; /* the piece failed for that alone, and the connection is sound */
};

struct dcd_piece {
    struct dcd_report report; /* the loop fills in its host and connection */
    uint64_t cookie;          /* which the receiver chose, and never uses again */
    char *payload;
    size_t size;
    struct dcd_region *region;
    bool is_rendezvous; /* of a send */
    bool is_discarded;  /* of a receive: what comes with the header need not land */
    /* The rail's own. */
    struct dcd_rail *rail;
    struct dcd_am am;
    struct dcd_handle *handle;
    struct dcd_index_node by_cookie;
    bool is_expected;
};

struct dcd_inbox {
    pthread_mutex_t lock;
    struct dcp_list reports;
    atomic_bool has_reports, is_asleep;
    uv_async_t alarm; /* rung if the loop `is_asleep` */
};

/* False if there is none. */
bool dcd_inbox_take(struct dcd_inbox *inbox, struct dcd_report *report);

struct dcd_rail_options {
    unsigned index;
    const struct dcd_port *port; /* which outlasts the rail */
    const struct dcd_topology *topology;
    const struct dcd_ucx *ucx;
    size_t peers; /* as in dcd_worker_options */
    struct dcd_inbox *inbox;
};

dc_status dcd_rail_open(const struct dcd_rail_options *options, struct dcd_rail **result,
                        struct dcp_error *error);

/* The first waits up to a second for the pieces to be reported. The second needs all regions to be
 * released. */
void dcd_rail_stop(struct dcd_rail *rail);
void dcd_rail_free(struct dcd_rail *rail);

/* Only for what any thread may ask of it. */
struct dcd_worker *dcd_rail_worker(const struct dcd_rail *rail);

/* What the connection to a host should be. */
struct dcd_connection_order {
    uint32_t connection; /* any other one is closed, which ends its pieces */
    uint64_t generation; /* the number of endpoints that have been closed before it */
    bool is_open;
    void *address; /* from malloc, for a new worker at the other end; or NULL */
};

void dcd_rail_set_connection(struct dcd_rail *rail, uint32_t host,
                             struct dcd_connection_order order);

void dcd_rail_send(struct dcd_rail *rail, struct dcd_piece *piece);
void dcd_rail_expect(struct dcd_rail *rail, struct dcd_piece *piece);

/* Takes back an expected piece, unless it has begun to arrive. Then it will be reported. */
bool dcd_rail_take_back(struct dcd_rail *rail, struct dcd_piece *piece);

/* For a region that no piece uses any more. Takes a reference until it is deregistered. */
void dcd_rail_release(struct dcd_rail *rail, struct dcd_region *region);

#endif
