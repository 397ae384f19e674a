/* Running claimed steps: light ones at once, host tiles on the workers, and the rest on a device.
 */
#include "daemon/exec/op.h"
#include "daemon/exec/poller.h"

#include <stdlib.h>

struct job {
    uv_work_t work;
    struct dcd_op *op;
    struct dcp_claim claim;
    struct dcd_device_job on_device;
    struct dcp_place *places;
    struct dcp_work works[];
};

static struct job *create_job(struct dcd_op *op, const struct dcp_claim *claim, size_t works,
                              size_t places) {
    struct job *job =
        malloc(sizeof *job + works * sizeof *job->works + places * sizeof *job->places);
    if (!job) {
        struct dcp_error error;
        (void)dcp_fail_memory(&error);
        dcd_op_fail(op, &error);
        dcp_run_release(&op->run, claim, false);
        return NULL;
    }
    job->op = op;
    job->claim = *claim;
    job->places = (struct dcp_place *)(job->works + works);
    op->in_flight++;
    return job;
}

static void end_job(void *argument, const struct dcp_error *error) {
    struct job *job = argument;
    struct dcd_op *op = job->op;
    if (error)
        dcd_op_fail(op, error);
    dcp_run_release(&op->run, &job->claim, !error);
    op->in_flight--;
    dcd_poller_touch(op->channel);
    free(job);
}

static void run_tile(uv_work_t *work) {
    struct job *job = (struct job *)work;
    dcp_run_execute(&job->op->run, &job->claim, job->places);
}

static void end_tile(uv_work_t *work, int status) {
    (void)status;
    ((struct job *)work)->op->tiles--;
    end_job(work, NULL);
}

static void start_on_host(struct dcd_op *op, const struct dcp_claim *claim) {
    struct job *job = create_job(op, claim, 0, op->run.plan->widest);
    if (job && op->light) {
        run_tile(&job->work);
        end_job(job, NULL);
    } else if (job) {
        op->tiles++;
        uv_queue_work(op->channel->group->dcd->loop, &job->work, run_tile, end_tile);
    }
}

static void start_on_device(struct dcd_op *op, const struct dcp_claim *claim) {
    const struct dcp_plan *plan = op->run.plan;
    const struct dcp_step *step = dcp_plan_step(plan, claim->phase, claim->lane);
    const struct dcp_move *moves = &plan->moves[step->first];
    size_t places = 0, works = 0;
    for (uint32_t i = 0; i < step->moves; i++)
        places += moves[i].sources + moves[i].targets;
    struct job *job = create_job(op, claim, step->moves, places);
    if (!job)
        return;
    struct dcp_place *place = job->places;
    for (uint32_t i = 0; i < step->moves; place += moves[i].sources + moves[i].targets, i++) {
        job->works[works] = dcp_run_work(&op->run, &moves[i], claim->round, place);
        works += job->works[works].count > 0;
    }
    if (works == 0) {
        end_job(job, NULL);
        return;
    }
    /* Always the whole region, so that what is pinned serves later operations too. */
    size_t scratch = plan->scratch ? DCP_PIPELINE * op->channel->engine.board.scratch_round : 0;
    job->on_device = (struct dcd_device_job){job->works, works,   scratch ? op->run.scratch : NULL,
                                             scratch,    end_job, job};
    op->channel->pinned |= scratch > 0;
    dcd_device_run(op->channel->group->dcd->devices, &job->on_device);
}

bool dcd_op_run_steps(struct dcd_op *op) {
    struct dcp_run *run = &op->run;
    bool moved = false;
    while (!op->channel->group->failed) {
        /* Ranks that wait do the host's work themselves, unless handing it over costs more. */
        bool helps = op->light ||
                     (run->flags & DCP_DELEGATED && op->tiles < op->channel->group->dcd->workers);
        struct dcp_claim claim;
        /* The bound holds against a client that keeps resetting the claims. */
        if (op->claims == run->plan->rounds * DCP_PHASES * run->plan->lanes ||
            !dcp_run_claim(run, DCP_OWN_LANE | (helps ? DCP_SHARED_LANES : 0), &claim))
            break;
        op->claims++;
        if (claim.lane == run->lane)
            start_on_device(op, &claim);
        else
            start_on_host(op, &claim);
        moved = true;
    }
    return moved;
}
