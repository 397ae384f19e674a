#include "daemon/monitor/inquiry.h"

#include "proto/base/process.h"
#include "proto/shm/doorbell.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>

struct stack {
    struct dcp_list link;
    uint64_t hash; /* of the frames */
    char thread[DCP_THREAD_NAME_SIZE];
    size_t length;
    char frames[];
};

/* It is its client's `question` until it is answered, and lasts as long as any ask has it. */
struct dcd_question {
    struct dcd_client *client; /* NULL once it is answered */
    uint32_t number;
    uint64_t asked_at;
    struct dcp_list asks;
    struct dcp_list stacks;
    size_t stack_count, stack_bytes;
    struct dcp_answer answer;
};

/* One inquiry's interest in one context. */
struct ask {
    struct dcp_list link; /* in the question's */
    struct dcp_list in_inquiry;
    struct dcd_index_node by_context;
    struct dcd_inquiry *inquiry;
    struct dcd_question *question; /* NULL if it was not worth asking */
    enum dcd_answer_state state;
};

/* ---- A context's question */

static void drop_stacks(struct dcd_question *question) {
    DCP_EACH (struct stack, stack, &question->stacks)
        free(stack);
    dcp_list_init(&question->stacks);
    question->stack_count = question->stack_bytes = 0;
}

static void close_question(struct dcd_question *question) {
    question->client->question = NULL;
    dcd_client_unref(question->client);
    question->client = NULL;
}

static void leave_question(struct ask *ask) {
    struct dcd_question *question = ask->question;
    dcp_list_remove(&ask->link);
    if (!dcp_list_empty(&question->asks))
        return;
    if (question->client)
        close_question(question);
    drop_stacks(question);
    free(question);
}

/* NULL if there is no memory. */
static struct dcd_question *open_question(struct dcd_client *client) {
    if (!client->question && (client->question = calloc(1, sizeof *client->question))) {
        client->question->client = client;
        dcd_client_ref(client);
        dcp_list_init(&client->question->asks);
        dcp_list_init(&client->question->stacks);
    }
    return client->question;
}

/* A question that is old, or asks for too little, is put afresh. Those who wait for it lose nothing
 * by getting the newer answer. */
static void put_question(struct dcd_question *question, struct dcp_wait_table *wait_table,
                         bool wants_stacks) {
    bool has_stacks = question->number & DCP_WANTS_STACKS;
    if (dcp_now() - question->asked_at < DCD_ANSWER_TIME && (has_stacks || !wants_stacks))
        return;
    drop_stacks(question);
    question->asked_at = dcp_now();
    question->number =
        ++question->client->questions << 1 | (has_stacks || wants_stacks ? DCP_WANTS_STACKS : 0);
    atomic_store(&wait_table->question, question->number);
    dcp_doorbell_ring(&wait_table->question_bell);
}

/* ---- Turning answers into facts */

static bool take_room(struct dcd_inquiry *inquiry, size_t bytes) {
    const struct dcd_facts *facts = inquiry->facts;
    /* Facts that overflow would cast doubt on all that this node says about its waits. */
    if (bytes > inquiry->room || facts->size + bytes > facts->limit)
        return false;
    inquiry->room -= bytes;
    return true;
}

static bool add_frames(struct dcd_inquiry *inquiry, const struct stack *stack) {
    if (dcd_index_find(&inquiry->known_stacks, stack->hash))
        return true;
    size_t rows = (stack->length + DCD_FRAMES_PIECE - 1) / DCD_FRAMES_PIECE;
    struct dcd_index_node *known = NULL;
    if (!take_room(inquiry, rows * sizeof(struct dcd_frames_fact)) ||
        !(known = malloc(sizeof *known)))
        return false;
    dcd_index_add(&inquiry->known_stacks, known, stack->hash);
    for (size_t offset = 0; offset < stack->length; offset += DCD_FRAMES_PIECE) {
        struct dcd_frames_fact piece = {.stack = stack->hash, .offset = offset};
        memcpy(piece.bytes, stack->frames + offset,
               dcp_min(stack->length - offset, DCD_FRAMES_PIECE));
        dcd_facts_add(inquiry->facts, DCD_FRAMES, &piece);
    }
    return true;
}

/* Returns how many found room. */
static uint32_t add_stacks(struct dcd_inquiry *inquiry, const struct dcd_question *question,
                           uint64_t context) {
    uint32_t count = 0;
    DCP_EACH (const struct stack, stack, &question->stacks) {
        struct dcd_thread_fact thread = {context, count, stack->hash, ""};
        if (!add_frames(inquiry, stack) || !take_room(inquiry, sizeof thread))
            break;
        memcpy(thread.name, stack->thread, sizeof thread.name);
        dcd_facts_add(inquiry->facts, DCD_THREADS, &thread);
        count++;
    }
    return count;
}

static void add_answer(struct dcd_inquiry *inquiry, const struct ask *ask) {
    struct dcd_answer_fact fact = {.context = ask->by_context.key, .state = (uint8_t)ask->state};
    const struct dcd_question *question = ask->question;
    if (ask->state == DCD_ANSWERED) {
        memcpy(fact.line, question->answer.line, sizeof fact.line);
        fact.lacks_stacks = inquiry->detail == DCD_ASK_STACKS &&
                            add_stacks(inquiry, question, fact.context) < question->answer.stacks;
    }
    if (inquiry->facts->size + sizeof fact <= inquiry->facts->limit)
        dcd_facts_add(inquiry->facts, DCD_ANSWERS, &fact);
}

static bool settle_one(struct dcd_task *task) {
    struct dcd_inquiry *inquiry = DCP_CONTAINER(task, struct dcd_inquiry, walk.task);
    struct dcd_index_node *known = inquiry->known_stacks.root;
    if (!dcp_list_empty(&inquiry->asks)) {
        struct ask *ask = DCP_CONTAINER(inquiry->asks.next, struct ask, in_inquiry);
        add_answer(inquiry, ask);
        if (ask->question)
            leave_question(ask);
        dcp_list_remove(&ask->in_inquiry);
        free(ask);
        return true;
    }
    if (!known)
        return false;
    dcd_index_remove(&inquiry->known_stacks, known);
    free(known);
    return true;
}

static void on_settled(struct dcd_task *task) {
    struct dcd_inquiry *inquiry = DCP_CONTAINER(task, struct dcd_inquiry, walk.task);
    inquiry->done(inquiry);
}

static void settle(struct dcd_inquiry *inquiry) {
    static const struct dcd_task_kind settling = {"noting where ranks stand", settle_one,
                                                  on_settled};
    dcd_task_start(&inquiry->walk.task, &settling, inquiry->walk.task.uid);
}

/* ---- Waiting */

static void on_timer_closed(uv_handle_t *handle) {
    settle(DCP_CONTAINER(handle, struct dcd_inquiry, timer));
}

static void stop_waiting(uv_timer_t *timer) {
    DCP_CONTAINER(timer, struct dcd_inquiry, timer)->is_waiting = false;
    uv_close((uv_handle_t *)timer, on_timer_closed);
}

static void on_all_asked(struct dcd_task *task) {
    struct dcd_inquiry *inquiry = DCP_CONTAINER(task, struct dcd_inquiry, walk.task);
    uv_loop_t *loop = inquiry->walk.dcd->loop;
    uint64_t left = inquiry->deadline - dcp_min(inquiry->deadline, dcp_now());
    if (!inquiry->awaited) {
        settle(inquiry);
        return;
    }
    inquiry->is_waiting = true;
    uv_timer_init(loop, &inquiry->timer);
    uv_update_time(loop);
    uv_timer_start(&inquiry->timer, stop_waiting, dcp_min(left, DCD_ANSWER_TIME) / DCP_MILLISECOND,
                   0);
}

/* Tenants cannot make a stack pass for another's. */
static uint64_t hash_frames(const char *frames, size_t length) {
    uint64_t digest[crypto_generichash_BYTES_MIN / sizeof(uint64_t)];
    crypto_generichash((uint8_t *)digest, sizeof digest, (const uint8_t *)frames, length, NULL, 0);
    return digest[0];
}

void dcd_inquiry_on_stack(struct dcd_client *client, const struct dcp_stack *stack, size_t length) {
    struct dcd_question *question = client->question;
    if (!question || question->number != stack->question || length >= DCP_STACK_SIZE ||
        question->stack_count == DCP_MOST_STACKS ||
        question->stack_bytes + length > DCP_MOST_STACK_BYTES)
        return;
    struct stack *kept = malloc(sizeof *kept + length);
    if (!kept)
        return;
    *kept =
        (struct stack){.hash = hash_frames((const char *)(stack + 1), length), .length = length};
    memcpy(kept->thread, stack->thread, sizeof kept->thread);
    memcpy(kept->frames, stack + 1, length);
    dcp_list_append(&question->stacks, &kept->link);
    question->stack_count++;
    question->stack_bytes += length;
}

void dcd_inquiry_on_answer(struct dcd_client *client, const struct dcp_answer *answer) {
    struct dcd_question *question = client->question;
    if (!question || question->number != answer->question)
        return;
    question->answer = *answer;
    close_question(question);
    DCP_EACH (struct ask, ask, &question->asks) {
        ask->state = DCD_ANSWERED;
        if (--ask->inquiry->awaited == 0 && ask->inquiry->is_waiting)
            stop_waiting(&ask->inquiry->timer);
    }
}

/* ---- Asking */

/* DCD_SILENT if it may answer. Nobody waits for one that cannot. */
static enum dcd_answer_state foresee(const struct dcd_client *client,
                                     const struct dcp_wait_table *wait_table) {
    if (client->version == 1)
        return DCD_OLD_LIBRARY;
    if (!atomic_load(&wait_table->has_answerer))
        return DCD_NO_ANSWERER;
    return dcp_process_read(client->pid).stopped ? DCD_STOPPED : DCD_SILENT;
}

static void ask_client(struct dcd_inquiry *inquiry, struct dcd_client *client) {
    struct dcp_wait_table *wait_table = dcd_client_wait_table(client);
    uint64_t context = dcd_context_key(client);
    if (!wait_table || dcd_index_find(&inquiry->asks_by_context, context))
        return;
    struct ask *ask = malloc(sizeof *ask);
    if (!ask)
        return;
    *ask = (struct ask){.inquiry = inquiry, .state = foresee(client, wait_table)};
    dcp_list_append(&inquiry->asks, &ask->in_inquiry);
    dcd_index_add(&inquiry->asks_by_context, &ask->by_context, context);
    if (ask->state != DCD_SILENT || !(ask->question = open_question(client)))
        return;
    dcp_list_append(&ask->question->asks, &ask->link);
    inquiry->awaited++;
    put_question(ask->question, wait_table, inquiry->detail == DCD_ASK_STACKS);
}

static bool ask_a_rank(struct dcd_walk *walk) {
    struct dcd_inquiry *inquiry = DCP_CONTAINER(walk, struct dcd_inquiry, walk);
    const struct dcd_group *group = DCD_WALK_AT(struct dcd_group, walk, &walk->dcd->groups);
    if (!group)
        return false;
    if (walk->index >= group->roster.placement.local_ranks || dcd_group_has_ended(group) ||
        (walk->index == 0 && !dcd_scope_has_group(inquiry->scope, group))) {
        dcd_walk_advance(walk);
        return true;
    }
    const struct dcd_member *member = &group->members[walk->index++];
    if (member->client && !member->left)
        ask_client(inquiry, member->client);
    return true;
}

void dcd_inquiry_start(struct dcd_inquiry *inquiry, struct dcd *dcd, uint32_t uid) {
    static const struct dcd_task_kind asking = {"asking where ranks stand", dcd_walk_step,
                                                on_all_asked};
    static dcd_stage *const stages[] = {ask_a_rank, NULL};
    if (inquiry->detail == DCD_ASK_NOTHING) {
        inquiry->done(inquiry);
        return;
    }
    dcp_list_init(&inquiry->asks);
    inquiry->walk.deadline = inquiry->deadline;
    dcd_walk_start(&inquiry->walk, dcd, &asking, uid, stages);
}
