#include "daemon/inspect/reports/stacks.h"

#include "daemon/base/ranges.h"

#include <stdlib.h>
#include <string.h>

#define LISTED_PLACES 64 /* of one wait */
#define LISTED_NAMES 8   /* of the threads that have one stack */
#define TEXT_SIZE 512

static int compare_numbers(uint64_t a, uint64_t b) {
    return (a > b) - (a < b);
}

static void add_rank_set(cJSON *object, const struct dcd_rank_set *set) {
    cJSON *ranks = cJSON_AddArrayToObject(object, "ranks");
    for (uint32_t rank = 0; ranks && rank < set->span; rank++)
        if (set->marks[rank])
            cJSON_AddItemToArray(ranks, cJSON_CreateNumber(rank));
}

/* ---- Lines */

static void add_line(cJSON *object, const struct dcd_whereabouts *whereabouts) {
    static const char *const states[DCD_ANSWER_STATES] = {
        [DCD_NOT_ASKED] = "not_asked",     [DCD_ANSWERED] = "answered",
        [DCD_SILENT] = "silent",           [DCD_STOPPED] = "stopped",
        [DCD_NO_ANSWERER] = "no_answerer", [DCD_OLD_LIBRARY] = "old_library"};
    dcd_json_text(object, "line", whereabouts->line[0] ? whereabouts->line : NULL);
    dcd_json_text(object, "answer", states[whereabouts->state]);
}

void dcd_json_line(cJSON *object, const struct dcd_facts *facts,
                   const struct dcd_member_fact *member) {
    struct dcd_whereabouts whereabouts = dcd_whereabouts_of(facts, 0, member);
    add_line(object, &whereabouts);
}

static void add_place(cJSON *object, const struct dcd_whereabouts *whereabouts,
                      const struct dcd_rank_set *ranks) {
    char summary[TEXT_SIZE] = "";
    dcd_describe_whereabouts(whereabouts, ranks, summary, sizeof summary);
    add_rank_set(object, ranks);
    add_line(object, whereabouts);
    dcd_json_text(object, "summary", summary);
}

void dcd_json_missing(cJSON *object, const struct dcd_facts *facts, const struct dcd_wait *wait) {
    cJSON *places = cJSON_AddArrayToObject(object, "whereabouts");
    size_t count = 0;
    struct dcd_whereabouts *list = dcd_whereabouts_of_missing(facts, wait, &count);
    const struct dcd_whereabouts *next = NULL;
    struct dcd_rank_set ranks;
    for (int i = 0; i < LISTED_PLACES && (next = dcd_whereabouts_take(list, count, &ranks)); i++)
        add_place(dcd_json_item(places), next, &ranks);
    free(list);
}

/* ---- The processes of each job */

/* A process goes by its rank in the largest group of the job. */
struct process {
    const struct dcd_group_fact *group;
    const struct dcd_member_fact *member;
};

static int compare_jobs(const struct process *a, const struct process *b) {
    int order = compare_numbers(a->group->uid, b->group->uid);
    return order ? order : strcmp(a->group->job, b->group->job);
}

static int compare_memberships(const void *first, const void *second) {
    const struct process *a = first, *b = second;
    int order = compare_jobs(a, b);
    order = order ? order : compare_numbers(a->member->process, b->member->process);
    order = order ? order : compare_numbers(b->group->ranks, a->group->ranks);
    return order ? order : compare_numbers(a->member->epoch, b->member->epoch);
}

static int compare_processes(const void *first, const void *second) {
    const struct process *a = first, *b = second;
    int order = compare_jobs(a, b);
    return order ? order : compare_numbers(a->member->rank, b->member->rank);
}

/* By job and rank. There is room for one for each member. */
static size_t find_processes(const struct dcd_facts *facts, struct process *processes) {
    size_t count = 0, kept = 0;
    DCD_EACH_ROW (struct dcd_member_fact, member, DCD_ALL(facts, DCD_MEMBERS)) {
        const struct dcd_group_fact *group = dcd_find_group(facts, member->epoch);
        if (group && group->asked_about && !member->left)
            processes[count++] = (struct process){group, member};
    }
    qsort(processes, count, sizeof *processes, compare_memberships);
    for (size_t i = 0; i < count; i++)
        if (!kept || compare_jobs(&processes[kept - 1], &processes[i]) != 0 ||
            processes[kept - 1].member->process != processes[i].member->process)
            processes[kept++] = processes[i];
    qsort(processes, kept, sizeof *processes, compare_processes);
    return kept;
}

struct job {
    struct dcd_json_writer *writer;
    const struct dcd_facts *facts;
    const struct process *processes;
    size_t count;
};

static cJSON *start_item(const struct job *job) {
    cJSON *item = cJSON_CreateObject();
    dcd_json_text(item, "job", job->processes->group->job);
    dcd_json_count(item, "uid", job->processes->group->uid);
    return item;
}

static void list_places(const struct job *job) {
    struct dcd_whereabouts *list = calloc(job->count, sizeof *list);
    size_t count = list ? job->count : 0;
    job->writer->failed |= !list;
    for (size_t i = 0; i < count; i++) {
        const struct dcd_member_fact *member = job->processes[i].member;
        list[i] = dcd_whereabouts_of(job->facts, (uint32_t)member->rank, member);
    }
    struct dcd_rank_set ranks;
    for (const struct dcd_whereabouts *next; (next = dcd_whereabouts_take(list, count, &ranks));) {
        cJSON *item = start_item(job);
        add_place(item, next, &ranks);
        dcd_writer_add(job->writer, item);
    }
    free(list);
}

/* ---- Stacks */

struct thread {
    const struct dcd_thread_fact *fact;
    uint32_t rank;
    /* Of all the threads with this stack. */
    size_t equals;
    uint32_t lowest_rank;
    bool has_line; /* one of them is where its rank stands */
};

static int compare_stacks(const void *first, const void *second) {
    const struct thread *a = first, *b = second;
    int order = compare_numbers(a->fact->stack, b->fact->stack);
    order = order ? order : compare_numbers(a->rank, b->rank);
    return order ? order : compare_numbers(a->fact->index, b->fact->index);
}

/* The threads at which ranks stand come first, and of those the odd ones out. */
static int compare_interest(const void *first, const void *second) {
    const struct thread *a = first, *b = second;
    int order = compare_numbers(b->has_line, a->has_line);
    order = order ? order : compare_numbers(a->equals, b->equals);
    order = order ? order : compare_numbers(a->lowest_rank, b->lowest_rank);
    return order ? order : compare_stacks(a, b);
}

static void order_threads(struct thread *threads, size_t count) {
    qsort(threads, count, sizeof *threads, compare_stacks);
    for (size_t first = 0, end = 0; first < count; first = end) {
        bool has_line = false;
        for (; end < count && threads[end].fact->stack == threads[first].fact->stack; end++)
            has_line |= threads[end].fact->index == 0;
        for (size_t i = first; i < end; i++) {
            threads[i].equals = end - first;
            threads[i].lowest_rank = threads[first].rank;
            threads[i].has_line = has_line;
        }
    }
    qsort(threads, count, sizeof *threads, compare_interest);
}

/* Each node that has the stack has sent its pieces. */
static void add_frames(cJSON *object, const struct dcd_facts *facts, uint64_t stack) {
    char text[DCP_STACK_SIZE + DCD_FRAMES_PIECE] = "", *rest = NULL;
    for (uint64_t offset = 0; offset < DCP_STACK_SIZE; offset += DCD_FRAMES_PIECE) {
        const struct dcd_frames_fact *piece =
            dcd_first_row(DCD_FIND(facts, DCD_FRAMES, stack, offset));
        if (piece)
            memcpy(text + offset, piece->bytes, sizeof piece->bytes);
    }
    cJSON *frames = cJSON_AddArrayToObject(object, "frames");
    for (char *frame = strtok_r(text, "\n", &rest); frame; frame = strtok_r(NULL, "\n", &rest))
        dcd_json_append_text(frames, frame);
}

static void add_names(cJSON *object, const struct thread *threads) {
    cJSON *list = cJSON_AddArrayToObject(object, "thread_names");
    const char *names[LISTED_NAMES];
    size_t count = 0;
    for (size_t i = 0; i < threads->equals && count < LISTED_NAMES; i++) {
        size_t known = 0;
        while (known < count && strcmp(names[known], threads[i].fact->name) != 0)
            known++;
        if (known == count)
            dcd_json_append_text(list, names[count++] = threads[i].fact->name);
    }
}

static cJSON *describe_stack(const struct job *job, const struct thread *threads) {
    cJSON *item = start_item(job);
    char summary[TEXT_SIZE] = "";
    struct dcd_rank_set ranks;
    ranks.span = 0;
    for (size_t i = 0; i < threads->equals; i++)
        dcd_rank_set_add(&ranks, threads[i].rank);
    dcd_ranges_append(summary, sizeof summary, ranks.marks, ranks.span, 1);
    add_rank_set(item, &ranks);
    dcd_json_text(item, "summary", summary);
    dcd_json_count(item, "threads", threads->equals);
    add_names(item, threads);
    add_frames(item, job->facts, threads->fact->stack);
    return item;
}

static void list_stacks(const struct job *job) {
    size_t room = dcp_min(job->facts->tables[DCD_THREADS].count, job->count * DCP_MOST_STACKS);
    size_t count = 0;
    struct thread *threads = calloc(room + 1, sizeof *threads);
    job->writer->failed |= !threads;
    if (!threads)
        return;
    for (size_t i = 0; i < job->count; i++) {
        const struct dcd_member_fact *member = job->processes[i].member;
        DCD_EACH_ROW (struct dcd_thread_fact, fact,
                      DCD_FIND(job->facts, DCD_THREADS, member->context))
            if (count < room)
                threads[count++] = (struct thread){.fact = fact, .rank = (uint32_t)member->rank};
    }
    order_threads(threads, count);
    for (size_t i = 0; i < count; i += threads[i].equals)
        dcd_writer_add(job->writer, describe_stack(job, &threads[i]));
    free(threads);
}

static void for_each_job(struct job all, void (*list)(const struct job *job)) {
    for (size_t first = 0, end = 0; first < all.count; first = end) {
        while (end < all.count && compare_jobs(&all.processes[first], &all.processes[end]) == 0)
            end++;
        list(&(struct job){all.writer, all.facts, all.processes + first, end - first});
    }
}

void dcd_writer_stacks(struct dcd_json_writer *writer, const struct dcd_facts *facts) {
    struct process *processes = calloc(facts->tables[DCD_MEMBERS].count + 1, sizeof *processes);
    struct job all = {writer, facts, processes, processes ? find_processes(facts, processes) : 0};
    writer->failed |= !processes;
    dcd_writer_list(writer, "whereabouts");
    for_each_job(all, list_places);
    dcd_writer_list(writer, "stacks");
    for_each_job(all, list_stacks);
    free(processes);
}

bool dcd_stacks_are_partial(const struct dcd_facts *facts) {
    DCD_EACH_ROW (struct dcd_answer_fact, answer, DCD_ALL(facts, DCD_ANSWERS))
        if (answer->lacks_stacks)
            return true;
    return false;
}
