/* What nodes know about some jobs, as flat tables. They hold no pointers, so they can be sent to
 * another daemon, merged with its own, kept after a job has gone, and analysed on a worker.
 *
 * A row starts with its key, in 64-bit words, and ends with its texts. Rows refer to each other by
 * key alone, so one that is wrong or absent only makes a look-up fail. The rows' layout is part of
 * the protocol between daemons. */
#ifndef DCD_MONITOR_FACTS_FACTS_H
#define DCD_MONITOR_FACTS_FACTS_H

#include "daemon/cluster/messages.h"
#include "proto/base/error.h"
#include "proto/base/limits.h"
#include "proto/shm/recorder.h"
#include "proto/shm/wait_table.h"

struct dcd_node_fact {
    uint64_t host;
    uint8_t heard, partial, reserved[6];
    char name[DCP_NAME_SIZE];
};

/* A group has one of these from each of its nodes. */
struct dcd_group_fact {
    uint64_t epoch;
    uint32_t uid, ranks, nodes;
    uint8_t asked_about; /* otherwise it is another job's, which a wait may lead to */
    uint8_t live, reserved[2];
    char job[DCP_NAME_SIZE], name[DCP_NAME_SIZE];
};

struct dcd_failure_fact {
    uint64_t epoch;
    struct dcp_error error;
};

struct dcd_member_fact {
    uint64_t epoch, rank;
    uint64_t process, context; /* unique in the cluster, as queues are */
    uint32_t host, pid;
    uint8_t left, reserved[7];
};

struct dcd_context_fact {
    uint64_t context;
    uint8_t stopped;
    uint8_t listed; /* its tasks are all that it has submitted and not finished */
    uint8_t reserved[6];
};

/* How far one end of a channel has posted its operations. Without a row, it has posted none. For a
 * pair of protocol 2 it counts the envelopes that have been written or taken, and an end that
 * nobody waits for may have no row. */
struct dcd_position_fact {
    uint64_t epoch, channel, end;
    uint64_t retired;
    uint64_t ahead; /* bit i: operation retired + i */
};

/* A stream, a graph or a blocked thread, whose wait has lasted. */
struct dcd_queue_fact {
    uint64_t process, queue;
    uint64_t cause; /* the stream that it waits for in the end, or else itself */
    uint32_t stream;
    uint8_t role, sole;
    uint8_t hold, hardware_queues; /* of the cause */
};

/* An operation that has been submitted to a queue, and has not ended. */
struct dcd_task_fact {
    struct dcd_operation_key key;
    uint64_t end;
    uint64_t queue, awaited;
    uint8_t state, reserved[7];
};

/* An operation that must end before a queue can move. */
struct dcd_need_fact {
    uint64_t queue;
    struct dcd_operation_key key;
    uint64_t waited, timeout;
    uint32_t rank; /* in the operation's group */
    uint8_t kind;
    uint8_t end;         /* of a message's pair, in protocol 2 */
    uint8_t cancellable; /* or may have ended already, so that no cycle through it is certain */
    uint8_t reserved;
    char label[DCP_LABEL_SIZE];
};

/* A rank whose group has not formed. */
struct dcd_join_fact {
    uint64_t process;
    uint64_t group; /* a hash of what identifies it */
    uint32_t uid, rank, ranks;
    uint8_t asked_about, newcomer, reserved[2];
    char job[DCP_NAME_SIZE], name[DCP_NAME_SIZE];
};

/* An entry of a rank's flight recorder. A query converts its times to the asking node's wall
 * clock. */
struct dcd_entry_fact {
    struct dcd_operation_key key;
    uint64_t rank, end;
    struct dcp_entry entry; /* with all its times in order */
    uint8_t unfinished;
    uint8_t unmatched; /* a message of protocol 2 whose other end has not come */
    uint8_t reserved[2];
    uint32_t site; /* its number, or 0 */
    char label[DCP_LABEL_SIZE];
};

/* The site of some of a rank's entries. A program's loop has few, so they share a row. */
struct dcd_site_fact {
    uint64_t epoch, rank, number;
    struct dcp_site site;
};

/* Where the rank of a need called that operation. */
struct dcd_need_site_fact {
    struct dcd_operation_key key;
    uint64_t rank, queue;
    struct dcp_site site;
};

enum dcd_answer_state {
    DCD_NOT_ASKED,
    DCD_ANSWERED,
    DCD_SILENT, /* it was asked, and has not answered in time */
    DCD_STOPPED,
    DCD_NO_ANSWERER,
    DCD_OLD_LIBRARY,
    DCD_ANSWER_STATES
};

/* Where a context's program stands. */
struct dcd_answer_fact {
    uint64_t context;
    uint8_t state;
    uint8_t lacks_stacks; /* some of its threads found no room */
    uint8_t reserved[6];
    char line[DCP_LINE_SIZE];
};

/* The first of a context's threads is the one that its line is from. */
struct dcd_thread_fact {
    uint64_t context, index;
    uint64_t stack; /* a hash of its frames */
    char name[DCP_THREAD_NAME_SIZE];
};

#define DCD_FRAMES_PIECE 240

/* A piece of a stack's frames, which a node tells once however many threads have them. A piece may
 * end within a character, so whoever joins them makes them harmless. */
struct dcd_frames_fact {
    uint64_t stack, offset;
    char bytes[DCD_FRAMES_PIECE];
};

enum dcd_table {
    DCD_NODES,
    DCD_GROUPS,
    DCD_FAILURES,
    DCD_MEMBERS,
    DCD_CONTEXTS,
    DCD_POSITIONS,
    DCD_QUEUES,
    DCD_TASKS,
    DCD_NEEDS,
    DCD_JOINS,
    DCD_ENTRIES,
    /* Protocol 1 has only those above. The rest are packed behind them, and only if they have rows.
     * So facts for a daemon of protocol 1 must have none. */
    DCD_V1_TABLES,
    DCD_ANSWERS = DCD_V1_TABLES,
    DCD_THREADS,
    DCD_FRAMES,
    DCD_SITES,
    DCD_NEED_SITES,
    DCD_TABLES
};

/* Start with zeros and a limit. */
struct dcd_facts {
    size_t limit, size;  /* bytes */
    bool partial;        /* a row found no room */
    bool for_protocol_1; /* rows of the tables that it lacks are left out */
    struct {
        char *rows;
        size_t count, capacity;
    } tables[DCD_TABLES];
};

void dcd_facts_add(struct dcd_facts *facts, enum dcd_table table, const void *row);
void dcd_facts_free(struct dcd_facts *facts);

/* For a message or for keeping: writes dcd_facts_packed_size bytes. */
size_t dcd_facts_packed_size(const struct dcd_facts *facts);
void dcd_facts_pack(const struct dcd_facts *facts, void *packed);

bool dcd_facts_are_well_packed(const void *packed, size_t size);

/* Adds well packed rows, and makes their texts harmless. */
void dcd_facts_unpack(struct dcd_facts *facts, const void *packed, size_t size);

/* Orders each table by its keys. The look-ups below need that. */
void dcd_facts_sort(struct dcd_facts *facts);

struct dcd_rows {
    const void *begin, *end;
};

/* The rows whose keys start with these words. */
struct dcd_rows dcd_facts_find(const struct dcd_facts *facts, enum dcd_table table,
                               const uint64_t *words, size_t count);

#define DCD_ALL(facts, table) dcd_facts_find(facts, table, NULL, 0)
#define DCD_FIND(facts, table, ...)                               \
    dcd_facts_find(facts, table, (const uint64_t[]){__VA_ARGS__}, \
                   sizeof((const uint64_t[]){__VA_ARGS__}) / sizeof(uint64_t))

/* NULL if there is none. */
static inline const void *dcd_first_row(struct dcd_rows rows) {
    return rows.begin == rows.end ? NULL : rows.begin;
}

// NOLINTBEGIN(bugprone-macro-parentheses): `type` and `row` are declared here
#define DCD_EACH_ROW(type, row, found)                                                \
    for (struct dcd_rows row##_rows = (found); row##_rows.end; row##_rows.end = NULL) \
        for (const type *row = row##_rows.begin; row != row##_rows.end; row++)
// NOLINTEND(bugprone-macro-parentheses)

#endif
