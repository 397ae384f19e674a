/* The messages on the daemon's SOCK_SEQPACKET socket: a header, a fixed body, sometimes a tail and
 * one descriptor. Types are only ever appended. A client has one request in flight; notices get no
 * reply. The daemon sends nothing but replies: it signals through the client's doorbell. */
#ifndef DCP_MESSAGES_H
#define DCP_MESSAGES_H

#include "proto/base/error.h"
#include "proto/base/limits.h"

/* The versions that this build speaks. One covers the messages, the board and the format of plans.
 * A group runs at the lowest version among its ranks and daemons. */
#define DCP_VERSION_OLDEST 1
#define DCP_VERSION_NEWEST 2

#define DCP_MAGIC 0x31646364 /* "dcd1" */
#define DCP_MESSAGE_SIZE 8192

enum dcp_message_type {
    /* Requests: body -> reply. */
    DCP_HELLO = 1,      /* dcp_hello, then the job token -> dcp_welcome */
    DCP_INSPECT = 2,    /* dcp_inspect -> a memfd of JSON, or of metrics */
    DCP_ARENA_ADD = 3,  /* dcp_arena_add, a descriptor -> dcp_arena_info */
    DCP_ARENA_GET = 4,  /* dcp_arena_get -> dcp_arena_info, its descriptor */
    DCP_DEVICE = 5,     /* dcp_device_open, or dcp_device_use -> nothing */
    DCP_JOIN = 6,       /* dcp_join -> dcp_ticket */
    DCP_JOINED = 7,     /* dcp_ticket -> dcp_joined, the group's board; or DC_PENDING */
    DCP_CHANNEL = 8,    /* dcp_address -> the channel's board */
    DCP_ABORT = 9,      /* dcp_abort -> dcp_aborted */
    DCP_DRAIN = 10,     /* dcp_drain -> dcp_drain_state */
    DCP_SHRINK = 11,    /* dcp_shrink -> dcp_joined, the successor's board; or DC_PENDING */
    DCP_SURVIVORS = 12, /* dcp_address -> a bit for each rank that is in the successor */
    DCP_PAIR_OPEN = 13, /* dcp_address -> dcp_pair_place, its segment */
    DCP_DEPARTURE = 14, /* dcp_departure_query -> a dcp_error that says how the rank left */
    DCP_EXCLUDE = 15,   /* dcp_exclude -> nothing; before DCP_SHRINK */
    DCP_GROW = 16,      /* dcp_grow -> dcp_ticket, for DCP_JOINED */
    DCP_LIFELINE = 17,  /* nothing -> a read-only memfd with the daemon's: see shm/lifeline.h */
    DCP_LIMITS = 18,    /* dcp_limits -> the daemon's */
    /* Notices. */
    DCP_ARENA_DROP = 64, /* dcp_arena_info */
    DCP_KICK = 65,       /* dcp_address: the board has work for the sleeping daemon */
    DCP_SUBMIT = 66,     /* dcp_submit, then the record: in place of writing it to the board */
    DCP_WAITING = 67,    /* dcp_waiting, or with a message's key dcp_message_waiting */
    DCP_REFUSED = 68,    /* dcp_report: the library refused this call */
    DCP_FAIL = 69,       /* dcp_report: fail the group */
    DCP_GOODBYE = 70,    /* the process is exiting by itself */
    DCP_LEAVE = 71,      /* dcp_address */
    DCP_CORRECTED = 80,  /* dcp_address: a message has followed the one that was refused there */
    DCP_WATCH = 81,      /* a thread holds the lifeline in the wait table */
    DCP_EXECUTOR_CHOSEN = 82, /* dcp_address: the ranks' trial has ended; see shm/executor.h */
    DCP_MISMATCH = 88, /* dcp_mismatch: as DCP_FAIL, once both ranks' sites have been added */
    DCP_STACK = 83,    /* dcp_stack, then its frames: a part of the answer that follows */
    DCP_ANSWER = 84,   /* dcp_answer, to the question in the wait table */
};

#define DCP_FIRST_NOTICE DCP_ARENA_DROP

struct dcp_header {
    uint32_t type;
    uint32_t status; /* of a reply; unless DC_OK or DC_PENDING, the body is a dcp_error */
};

enum dcp_feature {
    DCP_FEATURE_CUDA = 1 << 0,
    DCP_FEATURE_CLUSTER = 1 << 1,
    DCP_FEATURE_ADMIN = 1 << 2, /* this connection is an administrator's */
};

struct dcp_hello {
    uint32_t magic, oldest, newest, token_size;
    uint64_t features;
};

struct dcp_welcome {
    uint32_t version, pid;
    uint64_t features;
    char node[DCP_NAME_SIZE];
    char admin_socket[112]; /* or "" */
};

struct dcp_limits {
    uint64_t address_space; /* in bytes, or UINT64_MAX */
};

struct dcp_inspect {
    char topic[32];
    char job[DCP_NAME_SIZE], group[DCP_NAME_SIZE]; /* empty: all */
    uint32_t last, reserved;                       /* how many operations of each group */
};

enum dcp_arena_kind {
    DCP_ARENA_HOST = 1, /* a memfd sealed against shrinking; the first holds the doorbell */
    DCP_ARENA_CUDA_FD,  /* cuMemCreate memory, exported as a descriptor */
    DCP_ARENA_CUDA_IPC, /* cudaMalloc memory, by its IPC handle */
};

struct dcp_arena_add {
    uint32_t kind, reserved;
    uint64_t size;
    uint8_t handle[64];
};

struct dcp_arena_info {
    uint64_t arena; /* never reused by a daemon, never 0 */
    uint64_t size;
    int32_t device; /* the daemon's index, or -1 */
    uint32_t reserved;
};

struct dcp_arena_get {
    uint64_t group, arena;
};

struct dcp_device_open {
    uint8_t uuid[16];
};

/* DC_DEVICE_KERNELS. */
enum dcp_kernels_wish {
    DCP_KERNELS_DAEMON,
    DCP_KERNELS_AUTO,
    DCP_KERNELS_RANK,      /* even on a GPU that ranks share without MPS */
    DCP_KERNELS_DELEGATED, /* the daemon's, because of DC_SUBMIT=socket */
};

/* From protocol 2, DCP_DEVICE takes this. */
struct dcp_device_use {
    struct dcp_device_open device;
    uint32_t kernels; /* enum dcp_kernels_wish */
    uint32_t has_mps; /* the process reaches the device through an MPS server */
};

enum dcp_join_flag {
    DCP_JOIN_EXACT = 1 << 0,
    DCP_JOIN_THIS_NODE = 1 << 1, /* the job's name means nothing elsewhere */
    DCP_JOIN_TREE = 1 << 2,      /* from protocol 2; the library leaves it out of an exact join */
    /* It waits for a group of that name to grow. Its rank and its size may each be 0 for any. */
    DCP_JOIN_NEWCOMER = 1 << 8,
    /* Only daemons set these, for a DCP_GROW. The second adds all newcomers to the size. */
    DCP_JOIN_GROWS = 1 << 9,
    DCP_JOIN_TAKES_ALL = 1 << 10,
};

/* The flags that set the order of sums, and all that a group keeps once it has formed. */
#define DCP_JOIN_ORDER (DCP_JOIN_EXACT | DCP_JOIN_TREE)
#define DCP_JOIN_GROUP_FLAGS (DCP_JOIN_ORDER | DCP_JOIN_THIS_NODE)

struct dcp_join {
    char job[DCP_NAME_SIZE], name[DCP_NAME_SIZE];
    uint64_t lineage; /* 0, or for a subgroup a hash of its parent and how it was derived */
    uint32_t rank, ranks, flags;
    /* The version that the library and its daemon speak, and a bit for each dcp_step_kind that the
     * library knows. Both are 0 in protocol 1. */
    uint16_t version, step_kinds;
};

struct dcp_ticket {
    uint64_t ticket;
    uint64_t waited; /* nanoseconds, when the client gives up; otherwise 0 */
};

struct dcp_joined {
    uint64_t group; /* this membership, in later messages */
    uint64_t epoch; /* this formation of the group, the same on every node */
};

/* From protocol 2, DCP_JOINED takes this too, and gives up at once. The ranks that wait with this
 * one get the reason, unless its status is DC_OK: then they wait on. */
struct dcp_withdrawal {
    struct dcp_ticket ticket;
    struct dcp_error reason;
};

#define DCP_ALL_NEWCOMERS UINT32_MAX

struct dcp_grow {
    uint64_t group;
    uint32_t count, reserved; /* of newcomers */
    char name[DCP_NAME_SIZE];
};

/* The reply to DCP_JOINED for a group that has grown from another. */
struct dcp_grown {
    struct dcp_joined joined;
    uint32_t rank, ranks, parent_ranks, reserved;
};

enum dcp_patience {
    DCP_PATIENT,
    DCP_IMPATIENT, /* go on without the ranks that have not asked */
    DCP_GIVING_UP,
};

struct dcp_shrink {
    uint64_t group;
    uint64_t waited; /* nanoseconds */
    uint32_t patience, reserved;
    char name[DCP_NAME_SIZE];
};

#define DCP_EXCLUDE_RANKS 256

/* A longer list takes several. */
struct dcp_exclude {
    uint64_t group;
    uint32_t count, reserved;
    uint32_t ranks[DCP_EXCLUDE_RANKS];
};

#define DCP_ANY_USER UINT32_MAX

struct dcp_abort {
    char job[DCP_NAME_SIZE];
    char group[DCP_NAME_SIZE]; /* "" for all */
    char reason[DCP_NAME_SIZE];
    uint32_t uid, reserved;
};

struct dcp_aborted {
    uint32_t groups, joins; /* that this node knew */
};

enum dcp_drain_action {
    DCP_DRAIN_ASK,
    DCP_DRAIN_START,
    DCP_DRAIN_UNDO,
};

struct dcp_drain {
    uint32_t action, reserved;
};

struct dcp_drain_state {
    uint32_t draining, jobs;
};

/* A group's collectives are one channel, and each ordered pair of its ranks is another. From
 * protocol 2, the mailbox has no operations of its own, but holds what a node's pairs share. */
#define DCP_COLLECTIVES ((uint64_t)0)
#define DCP_MAILBOX ((uint64_t)1)
#define DCP_PAIR(from, to) ((uint64_t)1 << 62 | (uint64_t)(from) << 24 | (uint64_t)(to))
#define DCP_IS_PAIR(channel) ((channel) >> 62 == 1)
#define DCP_PAIR_END(channel, end) ((uint32_t)((channel) >> ((end) ? 0 : 24)) & 0x1ffff)

/* The nth CUDA graph that captures operations of a channel replays them on a channel of its own.
 * For a pair of protocol 2, that channel exists only as a name. */
#define DCP_MAX_CAPTURES 0x3fff
#define DCP_CAPTURED(channel, n) ((channel) | (uint64_t)(n) << 48)
#define DCP_CAPTURE_OF(channel) ((uint32_t)((channel) >> 48) & DCP_MAX_CAPTURES)

/* A rank cannot write its device's memory. So it sends a small message that has come for the device
 * on to itself, through this pair, and the daemon does. */
#define DCP_UPLOADS(rank) DCP_CAPTURED(DCP_PAIR(rank, rank), 1)

struct dcp_address {
    uint64_t group, channel;
};

struct dcp_submit {
    struct dcp_address address;
    uint64_t sequence;
    uint32_t local_rank, reserved;
};

struct dcp_waiting {
    struct dcp_address address;
    uint64_t sequence;
    uint64_t waited; /* nanoseconds without progress */
    uint32_t expired, reserved;
};

struct dcp_message_waiting {
    struct dcp_waiting waiting;
    uint8_t kind, end, reserved[6];
    char label[64];
};

struct dcp_pair_place {
    uint32_t segment;  /* its number in the group */
    uint32_t capacity; /* of that segment, in pairs */
    uint32_t index, reserved;
};

struct dcp_departure_query {
    uint64_t group;
    uint32_t rank, reserved;
};

/* Where a program stands. The sizes of texts include a terminator. */
#define DCP_LINE_SIZE 192
#define DCP_THREAD_NAME_SIZE 64
#define DCP_STACK_SIZE 8000
/* In one answer. It then fits in the socket's buffer with room to spare. */
#define DCP_MOST_STACKS 32
#define DCP_MOST_STACK_BYTES 32768

/* Its frames are lines of text, from the outermost, with no terminator. */
struct dcp_stack {
    uint32_t question, reserved;
    char thread[DCP_THREAD_NAME_SIZE];
};

struct dcp_answer {
    uint32_t question;
    uint32_t stacks; /* including those that were left out; 0 if none were asked for */
    char line[DCP_LINE_SIZE];
};

struct dcp_report {
    struct dcp_address address;
    struct dcp_error error;
};

struct dcp_mismatch {
    struct dcp_address address;
    uint64_t sequence;          /* with the channel, the operation's key */
    uint32_t witness, reserved; /* the rank that disagrees with the one at fault */
    struct dcp_error error;
};

#endif
