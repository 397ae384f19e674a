/* Plans are checked without running them, at sizes that no test could start. */
#include "proto/plan/plan.h"
#include "tests/unit/unit.h"

#include <stdlib.h>

#define SCRATCH (8 * DCP_MIB)

struct simple_record {
    struct dcp_record head;
    struct dcp_buffer buffers[DCP_SIDES];
};

/* An even operation on ranks that fill their nodes in blocks. */
struct job {
    struct dcp_signature signature;
    uint32_t ranks, seats;
    enum dcp_space space;
    bool own_devices; /* each seat has the device of its number */
    struct dcp_topology topology;
};

static struct simple_record record_for(const struct job *job, uint32_t rank) {
    struct simple_record record = {.head.signature = job->signature};
    uint32_t used = 0;
    int32_t device = job->own_devices ? (int32_t)(rank % job->seats) : 0;
    for (enum dcp_side side = DCP_IN; side < DCP_SIDES; side++) {
        uint64_t blocks = dcp_kind_blocks(&job->signature, side, rank, job->ranks);
        record.head.buffers[side] = blocks > 0;
        if (blocks)
            record.buffers[used++] =
                (struct dcp_buffer){.space = job->space,
                                    .device = job->space == DCP_ON_DEVICE ? device : DCP_ON_HOST,
                                    .count = blocks * job->signature.count};
    }
    return record;
}

static struct dcp_plan plan_for(const struct job *job, uint32_t node, uint64_t rounds) {
    uint32_t *hosts = calloc(job->ranks, sizeof *hosts);
    for (uint32_t rank = 0; rank < job->ranks; rank++)
        hosts[rank] = rank / job->seats;
    struct dcp_placement placement;
    struct dcp_error error;
    assert_int_equal(dcp_placement_init(&placement, hosts, job->ranks, node, &error), DC_OK);
    struct simple_record storage[8];
    const struct dcp_record *records[8];
    for (uint32_t seat = 0; seat < job->seats; seat++) {
        uint32_t rank = dcp_rank_at(&placement, seat);
        storage[seat] = record_for(job, rank);
        records[seat] = &storage[seat].head;
        assert_true(
            dcp_record_is_valid(records[seat], dcp_record_size(records[seat]), rank, job->ranks));
    }
    struct dcp_operation operation = {&placement, records, false, job->topology};
    struct dcp_plan plan;
    assert_int_equal(dcp_plan_build(&plan, &operation, rounds, SCRATCH, &error), DC_OK);
    dcp_placement_free(&placement);
    free(hosts);
    return plan;
}

static uint64_t bytes_sent(const struct dcp_plan *plan) {
    uint64_t bytes = 0;
    for (unsigned hop = 0; hop < DCP_HOPS; hop++)
        for (uint32_t node = 0; node < plan->nodes; node++)
            bytes += dcp_plan_mailbox(plan, hop, DCP_OUT, node)->size * plan->rounds;
    return bytes;
}

/* Checks that every send among a sample of nodes has its receive, and that none sends more than 5%
 * above `optimum`. */
static void check_traffic(const struct job *job, uint64_t optimum) {
    uint32_t nodes = job->ranks / job->seats;
    const uint32_t sample[] = {0, 1, nodes / 2, nodes - 1};
    struct dcp_plan plans[DCP_LENGTH(sample)];
    uint64_t rounds = 0;
    for (size_t i = 0; i < DCP_LENGTH(sample); i++) {
        plans[i] = plan_for(job, sample[i], 0);
        rounds = dcp_max(rounds, plans[i].rounds);
        dcp_plan_free(&plans[i]);
    }
    uint64_t most = 0;
    for (size_t i = 0; i < DCP_LENGTH(sample); i++) {
        plans[i] = plan_for(job, sample[i], rounds);
        most = dcp_max(most, bytes_sent(&plans[i]));
    }
    assert_in_range(most, optimum - optimum / 20, optimum + optimum / 20);
    for (size_t a = 0; a < DCP_LENGTH(sample); a++)
        for (size_t b = 0; b < DCP_LENGTH(sample); b++)
            for (unsigned hop = 0; hop < DCP_HOPS; hop++)
                assert_int_equal(dcp_plan_mailbox(&plans[a], hop, DCP_OUT, sample[b])->size,
                                 dcp_plan_mailbox(&plans[b], hop, DCP_IN, sample[a])->size);
    for (size_t i = 0; i < DCP_LENGTH(sample); i++)
        dcp_plan_free(&plans[i]);
}

static struct job float_job(dc_op_kind kind, uint64_t count, uint32_t ranks, uint32_t seats,
                            enum dcp_space space) {
    return (struct job){.signature = {.kind = kind,
                                      .type = DC_FLOAT32,
                                      .reduction = dcp_kind(kind)->reduces ? DC_SUM : 0,
                                      .count = count},
                        .ranks = ranks,
                        .seats = seats,
                        .space = space};
}

TEST(all_reduce_on_512_nodes_sends_twice_the_buffer) {
    struct job job = float_job(DC_OP_ALL_REDUCE, 64 * DCP_MIB, 4096, 8, DCP_PRIVATE);
    check_traffic(&job, 256 * DCP_MIB * 2 * 511 / 512);
}

TEST(broadcast_on_512_nodes_leaves_the_root_once) {
    struct job job = float_job(DC_OP_BROADCAST, 64 * DCP_MIB, 4096, 8, DCP_SHARED);
    check_traffic(&job, 256 * DCP_MIB);
}

TEST(gathers_and_scatters_cross_each_link_once) {
    const uint64_t count = 64 * DCP_KIB, remote_blocks = 4096 - 8;
    struct job job = float_job(DC_OP_ALL_GATHER, count, 4096, 8, DCP_SHARED);
    check_traffic(&job, 4 * count * remote_blocks);
    job = float_job(DC_OP_REDUCE_SCATTER, count, 4096, 8, DCP_SHARED);
    check_traffic(&job, 4 * count * remote_blocks);
    job = float_job(DC_OP_ALL_TO_ALL, count, 4096, 8, DCP_PRIVATE);
    check_traffic(&job, 4 * count * remote_blocks * 8);
}

TEST(temporary_memory_does_not_grow_with_the_message) {
    struct job small = float_job(DC_OP_ALL_REDUCE, 4 * DCP_MIB, 8, 4, DCP_PRIVATE), large = small;
    large.signature.count = 256 * DCP_GIB;
    struct dcp_plan plans[] = {plan_for(&small, 0, 0), plan_for(&large, 0, 0)};
    assert_true(plans[0].staging > 0 && plans[0].scratch > 0);
    assert_int_equal(plans[0].staging, plans[1].staging);
    assert_int_equal(plans[0].scratch, plans[1].scratch);
    dcp_plan_free(&plans[0]);
    dcp_plan_free(&plans[1]);
}

static void check_printed(struct job job, const char *expected) {
    struct dcp_plan plan = plan_for(&job, 0, 0);
    char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);
    dcp_plan_print(&plan, out);
    fclose(out);
    assert_string_equal(text, expected);
    free(text);
    dcp_plan_free(&plan);
}

TEST(shared_buffers_are_reduced_in_one_pass) {
    check_printed(
        float_job(DC_OP_ALL_REDUCE, 131072, 2, 2, DCP_SHARED),
        "rounds: 2\n"
        "fold\n"
        "  lane 0: sum 0..32768 of shared0.0[0] shared1.0[0] -> shared0.1[0] shared1.1[0]\n"
        "  lane 1: sum 32768..65536 of shared0.0[0] shared1.0[0] -> shared0.1[0] shared1.1[0]\n");
}

TEST(one_device_takes_all_ranks_in_one_launch) {
    check_printed(
        float_job(DC_OP_ALL_REDUCE, 64 * DCP_MIB, 2, 2, DCP_ON_DEVICE),
        "rounds: 1\n"
        "fold\n"
        "  device 0: sum 0..67108864 of device0.0[0] device1.0[0] -> device0.1[0] device1.1[0]\n");
}

TEST(peers_each_reduce_a_slice) {
    struct job job = float_job(DC_OP_ALL_REDUCE, DCP_MIB, 2, 2, DCP_ON_DEVICE);
    job.own_devices = true;
    job.topology = (struct dcp_topology){.island = {1, 1}};
    check_printed(
        job, "rounds: 1\n"
             "fold\n"
             "  device 0: sum 0..524288 of device0.0[0] device1.0[0] -> device0.1[0] device1.1[0]\n"
             "  device 1: sum 524288..1048576 of device0.0[0] device1.0[0] -> device0.1[0] "
             "device1.1[0]\n");
}

TEST(a_lone_rank_is_copied_to_the_host_once_and_folded_there) {
    check_printed(float_job(DC_OP_ALL_REDUCE, 1024, 2, 1, DCP_ON_DEVICE),
                  "rounds: 1\n"
                  "pack\n"
                  "  device 0: copy 0..1024 of device0.0[0] -> scratch+8192\n"
                  "exchange\n"
                  "  node 1: send 4096 B, receive 4096 B\n"
                  "fold\n"
                  "  lane 0: sum 0..1024 of scratch+8192 scratch+4096 -> scratch+0\n"
                  "stage out\n"
                  "  device 0: copy 0..1024 of scratch+0 -> device0.1[0]\n");
}

TEST(a_record_that_reaches_past_its_buffer_is_invalid) {
    struct job job = float_job(DC_OP_ALL_TO_ALL, 10, 4, 4, DCP_SHARED);
    const struct simple_record good = record_for(&job, 0);
    struct simple_record bad[] = {good, good, good, good, good, good, good};
    bad[0].buffers[DCP_OUT].count--;
    bad[1].head.signature.count = UINT64_MAX / 2 + 11; /* four times this wraps to 40 */
    bad[2].buffers[DCP_IN].box = (struct dcp_box){1, {41}, {1}};
    bad[3].buffers[DCP_IN].box = (struct dcp_box){1, {40}, {INT64_MAX / 8}};
    bad[4].buffers[DCP_OUT].space = DCP_INLINE;
    bad[5].head.blocks[DCP_IN] = 4;
    bad[6].head.signature.reduction = DC_SUM;
    assert_true(dcp_record_is_valid(&good.head, sizeof good, 0, 4));
    for (size_t i = 0; i < DCP_LENGTH(bad); i++)
        assert_false(dcp_record_is_valid(&bad[i].head, sizeof good, 0, 4));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(all_reduce_on_512_nodes_sends_twice_the_buffer),
        cmocka_unit_test(broadcast_on_512_nodes_leaves_the_root_once),
        cmocka_unit_test(gathers_and_scatters_cross_each_link_once),
        cmocka_unit_test(temporary_memory_does_not_grow_with_the_message),
        cmocka_unit_test(shared_buffers_are_reduced_in_one_pass),
        cmocka_unit_test(one_device_takes_all_ranks_in_one_launch),
        cmocka_unit_test(peers_each_reduce_a_slice),
        cmocka_unit_test(a_lone_rank_is_copied_to_the_host_once_and_folded_there),
        cmocka_unit_test(a_record_that_reaches_past_its_buffer_is_invalid),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
