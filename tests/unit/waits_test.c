/* The wait graph, on facts that no small job could produce. */
#include "daemon/inspect/reports/reports.h"
#include "daemon/monitor/query.h"
#include "daemon/monitor/waits/describe.h"
#include "tests/unit/unit.h"

#include <stdlib.h>
#include <string.h>

#define EPOCH 7
#define NOBODY UINT32_MAX

static uint64_t next_random(uint64_t *seed) {
    return *seed = dcp_hash(*seed, 1);
}

static struct dcd_facts job_of(uint32_t ranks) {
    struct dcd_facts facts = {.limit = SIZE_MAX};
    dcd_facts_add(&facts, DCD_NODES, &(struct dcd_node_fact){.heard = true, .name = "n"});
    dcd_facts_add(
        &facts, DCD_GROUPS,
        &(struct dcd_group_fact){EPOCH, .ranks = ranks, .asked_about = true, .name = "w"});
    for (uint32_t rank = 0; rank < ranks; rank++) {
        struct dcd_member_fact member = {EPOCH, rank, rank, rank, .pid = 100 + rank};
        dcd_facts_add(&facts, DCD_MEMBERS, &member);
        dcd_facts_add(&facts, DCD_CONTEXTS, &(struct dcd_context_fact){rank, .listed = true});
    }
    return facts;
}

static void block_in_send(struct dcd_facts *facts, uint32_t from, uint32_t to, bool sole) {
    struct dcd_operation_key key = {EPOCH, DCP_PAIR(from, to), 0};
    struct dcd_queue_fact thread = {
        from, from, from, .role = DCP_QUEUE_THREAD, .sole = sole, .hold = DCP_HOLD_OPERATIONS};
    dcd_facts_add(facts, DCD_QUEUES, &thread);
    dcd_facts_add(facts, DCD_POSITIONS,
                  &(struct dcd_position_fact){EPOCH, key.channel, .ahead = 1});
    dcd_facts_add(facts, DCD_NEEDS,
                  &(struct dcd_need_fact){from, key, .rank = from, .kind = DCP_OP_MESSAGE});
}

struct study {
    struct dcd_facts facts;
    struct dcd_graph graph;
    struct dcd_cycles cycles;
};

static void begin(struct study *study) {
    dcd_facts_sort(&study->facts);
    dcd_graph_build(&study->graph, &study->facts, NULL);
    dcd_cycles_find(&study->graph, &study->cycles);
}

static void end(struct study *study) {
    dcd_cycles_free(&study->cycles);
    dcd_graph_free(&study->graph);
    dcd_facts_free(&study->facts);
}

TEST(a_ring_of_the_largest_group_is_found_and_fits_an_error) {
    struct study study = {.facts = job_of(DCP_MAX_RANKS)};
    for (uint32_t rank = 0; rank < DCP_MAX_RANKS; rank++)
        block_in_send(&study.facts, rank, (rank + 1) % DCP_MAX_RANKS, true);
    begin(&study);
    assert_int_equal(study.cycles.count, 1);
    assert_int_equal(study.cycles.found[0].length, DCP_MAX_RANKS);
    char text[800] = "";
    dcd_describe_cycle(&study.graph, study.cycles.found, text, sizeof text);
    assert_ptr_equal(strstr(text, "deadlock, rank 0 -> 1 -> 2 -> "), text);
    assert_non_null(strstr(text, " -> 11 -> (65524 more) -> 0: rank 0 (pid 100 on n) waits in "));
    assert_string_equal(strrchr(text, ';'), "; ...");
    end(&study);
}

/* Whether following the sends from the rank leads back to it, and only through lone threads. */
static bool is_on_cycle(const uint32_t *to, const bool *sole, uint32_t ranks, uint32_t rank,
                        bool *certain) {
    *certain = true;
    for (uint32_t at = rank, hops = 0; hops < ranks && to[at] != NOBODY; hops++) {
        *certain &= sole[at];
        at = to[at];
        if (at == rank)
            return true;
    }
    return false;
}

TEST(random_sends_give_exactly_their_cycles) {
    enum {
        RANKS = 12
    };
    unsigned found[2] = {0};
    for (uint64_t round = 0, seed = 1; round < 500; round++) {
        struct study study = {.facts = job_of(RANKS)};
        uint32_t to[RANKS];
        bool sole[RANKS];
        for (uint32_t rank = 0; rank < RANKS; rank++) {
            to[rank] = next_random(&seed) % 8 ? (uint32_t)(next_random(&seed) % RANKS) : NOBODY;
            sole[rank] = next_random(&seed) % 4;
            if (to[rank] != NOBODY)
                block_in_send(&study.facts, rank, to[rank], sole[rank]);
        }
        begin(&study);
        for (size_t i = 0; i < study.graph.count; i++) {
            const struct dcd_wait *wait = &study.graph.waits[i];
            bool certain = false;
            bool cyclic =
                is_on_cycle(to, sole, RANKS, DCP_PAIR_END(wait->key.channel, 0), &certain);
            assert_int_equal(wait->cycle != NULL, cyclic);
            assert_true(!cyclic || wait->cycle->certain == certain);
            found[certain] += cyclic;
        }
        end(&study);
    }
    assert_true(found[false] > 100 && found[true] > 100);
}

TEST(nothing_is_certain_on_doubtful_facts) {
    enum {
        SOUND,
        UNLISTED_WORK,
        PARTIAL_ANSWER,
        GROUP_FAILED
    };
    for (int doubt = SOUND; doubt <= GROUP_FAILED; doubt++) {
        struct study study = {.facts = job_of(2)};
        block_in_send(&study.facts, 0, 1, true);
        block_in_send(&study.facts, 1, 0, true);
        ((struct dcd_context_fact *)study.facts.tables[DCD_CONTEXTS].rows)->listed =
            doubt != UNLISTED_WORK;
        ((struct dcd_node_fact *)study.facts.tables[DCD_NODES].rows)->partial =
            doubt == PARTIAL_ANSWER;
        if (doubt == GROUP_FAILED)
            dcd_facts_add(&study.facts, DCD_FAILURES, &(struct dcd_failure_fact){.epoch = EPOCH});
        begin(&study);
        assert_int_equal(study.cycles.count, doubt <= UNLISTED_WORK);
        assert_int_equal(study.cycles.count && study.cycles.found->certain, doubt == SOUND);
        end(&study);
    }
}

static void expect_json(dcd_job_report *report, const struct dcd_facts *facts) {
    char *text = NULL;
    size_t size = 0;
    struct dcd_json_writer writer = {.out = open_memstream(&text, &size)};
    report(&writer, facts, &(struct dcp_inspect){.last = 10});
    dcd_writer_end(&writer);
    assert_int_equal(fclose(writer.out), 0);
    cJSON *parsed = cJSON_ParseWithOpts(text, NULL, true);
    assert_true(parsed && !writer.failed);
    cJSON_Delete(parsed);
    free(text);
}

/* Words are mostly small, so that the rows of different tables meet. */
static uint64_t random_word(uint64_t *seed) {
    uint64_t bits = next_random(seed);
    const uint64_t words[] = {0,   0, 0, 1, 1, 0x0100000003, 0x0101020100000001, DCP_PAIR(1, 0),
                              bits};
    return words[bits % DCP_LENGTH(words)];
}

TEST(any_rows_from_a_peer_give_valid_reports) {
    for (uint64_t round = 0, seed = 2; round < 100; round++) {
        struct dcd_facts sent = {.limit = SIZE_MAX}, heard = {.limit = SIZE_MAX};
        for (unsigned i = 0; i < 20 * DCD_TABLES; i++) {
            uint64_t row[sizeof(struct dcd_failure_fact) / sizeof(uint64_t)];
            for (size_t k = 0; k < DCP_LENGTH(row); k++)
                row[k] = random_word(&seed);
            /* Only the first round's groups claim to be huge, or this would take long. */
            if (i % DCD_TABLES == DCD_GROUPS && round > 0)
                row[1] = (1 + row[1] % 3) << 32;
            if (i % DCD_TABLES == DCD_JOINS && round > 0)
                row[3] &= 0xff00000003;
            if (i % DCD_TABLES != DCD_FAILURES || round % 4 == 0)
                dcd_facts_add(&sent, i % DCD_TABLES, row);
        }
        size_t size = dcd_facts_packed_size(&sent);
        char *packed = test_malloc(size);
        dcd_facts_pack(&sent, packed);
        assert_false(dcd_facts_are_well_packed(packed, next_random(&seed) % size));
        assert_true(dcd_facts_are_well_packed(packed, size));
        dcd_facts_unpack(&heard, packed, size);
        assert_int_equal(heard.size, sent.size);
        dcd_facts_sort(&heard);
        expect_json(dcd_report_why, &heard);
        expect_json(dcd_report_stacks, &heard);
        expect_json(dcd_report_history, &heard);
        expect_json(dcd_report_trace, &heard);
        test_free(packed);
        dcd_facts_free(&sent);
        dcd_facts_free(&heard);
    }
}

/* Our clocks are 1000 and 501000 at the question. The teller's monotonic one is 7000 ahead. */
TEST(a_wall_clock_is_trusted_only_within_the_round_trip) {
    struct dcd_query_reply reply = {.sent_at = 1000, .received_at = 8010, .replied_at = 8050};
    const uint64_t wall = 500000, truth = wall - 7000, answered_at = 1070;
    const int64_t errors[][2] = {{0, 0}, {15, 15}, {-5, -5}, {90000, 20}, {-90000, -10}};
    for (size_t i = 0; i < DCP_LENGTH(errors); i++) {
        reply.wall = truth + (uint64_t)errors[i][0];
        assert_int_equal(dcd_align_clock(&reply, answered_at, wall) - truth, errors[i][1]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_ring_of_the_largest_group_is_found_and_fits_an_error),
        cmocka_unit_test(random_sends_give_exactly_their_cycles),
        cmocka_unit_test(nothing_is_certain_on_doubtful_facts),
        cmocka_unit_test(any_rows_from_a_peer_give_valid_reports),
        cmocka_unit_test(a_wall_clock_is_trusted_only_within_the_round_trip),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
