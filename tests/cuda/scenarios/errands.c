/* The serving kernel, in a group that spans nodes. Some of these look into the library's state. */
#include "client/lib/state/group.h"
#include "client/lib/state/kernels.h"
#include "tests/cuda/scenarios/scenario.h"

/* A barrier waits at a plain gate. */
SCENARIO(between_gates) {
    int32_t *memory = allocate(COUNT);
    fill(memory, COUNT, 0);
    OK(dc_barrier(world, stream));
    OK(sum(memory, COUNT));
    OK(dc_barrier(world, stream));
    OK(dc_stream_sync(context, stream));
    verify(memory, COUNT, 0);
}

/* Rank 0 counts its kernel's seats while that waits for the others. */
SCENARIO(seated) {
    int32_t *memory = allocate(LARGE_COUNT);
    fill(memory, LARGE_COUNT, 0);
    if (rank == 0) {
        OK(sum(memory, LARGE_COUNT));
        uint64_t taken = 0;
        for (; !taken; usleep(1000))
            copy_now(&taken, &context->collectives->furniture->seating.wide, sizeof taken);
        printf("holds %d seats\n", __builtin_popcountll(taken));
    }
    pause_at("counted");
    if (rank != 0)
        OK(sum(memory, LARGE_COUNT));
    OK(dc_stream_sync(context, stream));
    verify(memory, LARGE_COUNT, 0);
}

/* Of the group's first operation. */
static void await_own_post(void) {
    const struct dcp_channel *engine = &world->collectives->engine;
    while (!dcp_board_posted(&engine->board, engine->placement.local_rank_of[rank], 0))
        usleep(1000);
}

/* Rank 1 has posted its operation when the test stops it, and the others come afterwards. */
SCENARIO(stopped_server) {
    int32_t *memory = allocate(LARGE_COUNT);
    OK(dc_group_set_timeout(world, rank == 1 ? 1000 : 2));
    if (rank == 1) {
        OK(sum(memory, LARGE_COUNT));
        await_own_post();
    }
    pause_at("waiting");
    OK(sum(memory, LARGE_COUNT));
    CHECK(dc_stream_sync(context, stream) != DC_OK);
    puts(dc_last_error());
}

/* Rank 1 stands for one that is stopped within an errand, when the test aborts the job. */
SCENARIO(unfinished_errand) {
    int32_t *memory = allocate(COUNT);
    if (rank == 1)
        world->roster.executor->lenders[world->roster.placement.local_rank_of[rank]].errands++;
    if (rank == 0) {
        OK(sum(memory, COUNT));
        await_own_post();
    }
    pause_at("waiting");
    if (rank == 0)
        GIVES(dc_stream_sync(context, stream), DC_ERR_ABORTED, "rank 1 is stopped in a step");
    pause_at("failed");
}

/* ---- Bad input on the board */

SCENARIO(changed_outcome) {
    int32_t *memory = allocate(COUNT);
    sum_and_verify(memory, COUNT, 0);
    world->roster.executor->state = DCP_EXECUTOR_DAEMON;
    sum_and_verify(memory, COUNT, 1);
    pause_at("summed");
}

SCENARIO(bad_workshops) {
    int32_t *memory = allocate(LARGE_COUNT);
    uint32_t self = world->roster.placement.local_rank_of[rank];
    struct dcp_workshop *published = &world->roster.executor->lenders[self].workshop;
    const struct dcp_location errands = published->errands, bays = published->bays;
    const uint64_t far = UINT64_MAX - 4095, address = published->bays_address;
    const struct dcp_workshop cases[] = {
        {{0}, bays, address},
        {bays, bays, address},
        {{.arena = errands.arena, .offset = far}, bays, address},
        {{.arena = errands.arena, .offset = errands.offset + 1}, bays, address},
        {errands, {0}, address},
        {errands, errands, address},
        {errands, {.arena = bays.arena, .offset = far}, address},
    };
    for (int i = 0; i < (int)LENGTH(cases); i++) {
        char step[32];
        *published = cases[i];
        sum_and_verify(memory, LARGE_COUNT, i);
        snprintf(step, sizeof step, "summed %d", i);
        pause_at(step);
    }
}
