#include "client/dcctl/bench/sweep.h"
#include "client/dcctl/cli/table.h"
#include "client/dcctl/commands/list.h"
#include "proto/base/units.h"
#include "proto/op/bruck.h"
#include "proto/planner/sketch.h"

#include <inttypes.h>
#include <stdlib.h>

static const struct {
    const char *name;
    dc_op_kind kind;
} operations[] = {{"all-reduce", DC_OP_ALL_REDUCE},
                  {"broadcast", DC_OP_BROADCAST},
                  {"all-gather", DC_OP_ALL_GATHER},
                  {"reduce-scatter", DC_OP_REDUCE_SCATTER},
                  {"all-to-all", DC_OP_ALL_TO_ALL}};
static const char *const algorithms[] = {[DCP_GATHERED] = "gathered", [DCP_SLICED] = "sliced"};

static const enum dcp_space spaces[] = {
    [DCCTL_DC_ALLOC] = DCP_SHARED, [DCCTL_MALLOC] = DCP_PRIVATE, [DCCTL_CUDA] = DCP_ON_DEVICE};

static uint64_t nodes = 2, local_ranks = 1;
static const char *size = "1M";
static unsigned memory = DCCTL_DC_ALLOC;
static bool steps, json;

static const struct dcctl_option options[] = {
    {"nodes", 0, DCCTL_COUNT, "K", "Number of nodes (default 2)", .target = &nodes,
     .most = DCP_MAX_NODES},
    {"ranks-per-node", 0, DCCTL_COUNT, "N", "Ranks on each node (default 1)",
     .target = &local_ranks, .most = DCP_MAX_LOCAL_RANKS},
    {"size", 's', DCCTL_TEXT, "SIZE", "Of a rank's larger buffer of float32 (default 1M)",
     .target = &size},
    {"memory", 'm', DCCTL_CHOICE, "KIND", "Where buffers come from (default dc_alloc)",
     .target = &memory, .choices = dcctl_memory_name},
    {"steps", 0, DCCTL_FLAG, NULL, "Also print the first node's steps", .target = &steps},
    {"json", 0, DCCTL_FLAG, NULL, "Print JSON", .target = &json},
    {0},
};

static const char *operation_name(unsigned number) {
    return number - 1 < DCP_LENGTH(operations) ? operations[number - 1].name : NULL;
}

/* The first node's part. */
struct summary {
    uint64_t stages, bundles; /* of the agreement */
    bool eager;
    uint64_t rounds, messages, bytes;
    bool has_choice; /* one flow has the links to itself */
    struct dcp_cost costs[DCP_LENGTH(algorithms)];
    enum dcp_algorithm algorithm;
};

static struct summary summarise(const struct dcp_sketch *sketch, const struct dcp_plan *plan,
                                bool eager) {
    const struct dcp_kind *kind = &dcp_kinds[sketch->signature.kind];
    struct summary summary = {.eager = eager,
                              .rounds = plan->rounds,
                              .has_choice =
                                  nodes > 1 && !kind->many[DCP_IN] && !kind->many[DCP_OUT]};
    for (struct dcp_bundle bundle;
         dcp_bruck_bundle((uint32_t)nodes, (uint32_t)summary.bundles, &bundle); summary.bundles++)
        summary.stages += bundle.ahead == bundle.needed;
    DCP_EACH_STEP (step, plan) {
        if (step->kind != DCP_STEP_SEND)
            continue;
        summary.messages += step->tag || !eager ? plan->rounds : 0;
        summary.bytes += step->size * plan->rounds;
    }
    uint32_t sources = kind->reduces ? (uint32_t)nodes : 1;
    uint64_t bytes = sketch->signature.count * sizeof(float);
    for (enum dcp_algorithm algorithm = 0; algorithm < DCP_LENGTH(algorithms); algorithm++)
        summary.costs[algorithm] =
            dcp_cost_of(&dcp_tuning.link, algorithm, sources, (uint32_t)nodes, bytes);
    struct dcp_routing routing;
    dcp_planner.route(&routing, (uint32_t)nodes, sketch->link);
    summary.algorithm = dcp_routing_choose(&routing, (uint32_t)nodes, bytes);
    return summary;
}

static void print_json(const struct summary *summary) {
    cJSON *all = dcctl_need(cJSON_CreateObject());
    cJSON_AddNumberToObject(all, "agreement_stages", (double)summary->stages);
    cJSON_AddNumberToObject(all, "agreement_messages", (double)summary->bundles);
    cJSON_AddBoolToObject(all, "data_rides_on_agreement", summary->eager);
    cJSON_AddNumberToObject(all, "rounds", (double)summary->rounds);
    cJSON_AddNumberToObject(all, "data_messages", (double)summary->messages);
    cJSON_AddNumberToObject(all, "data_bytes", (double)summary->bytes);
    cJSON *costs = cJSON_AddArrayToObject(all, "travels");
    for (enum dcp_algorithm algorithm = 0;
         summary->has_choice && algorithm < DCP_LENGTH(algorithms); algorithm++) {
        const struct dcp_cost *cost = &summary->costs[algorithm];
        cJSON *row = dcctl_need(cJSON_CreateObject());
        cJSON_AddStringToObject(row, "name", algorithms[algorithm]);
        cJSON_AddBoolToObject(row, "chosen", algorithm == summary->algorithm);
        cJSON_AddNumberToObject(row, "hops", (double)cost->hops);
        cJSON_AddNumberToObject(row, "messages", (double)cost->messages);
        cJSON_AddNumberToObject(row, "bytes", (double)cost->bytes);
        cJSON_AddNumberToObject(row, "seconds", (double)cost->nanoseconds / 1e9);
        cJSON_AddItemToArray(costs, row);
    }
    dcctl_print_json(all);
    cJSON_Delete(all);
}

static void print_costs(const struct summary *summary) {
    struct dcctl_cell cells[DCP_LENGTH(algorithms) + 1][6] = {{{.text = "ALGORITHM"},
                                                               {.text = "HOPS"},
                                                               {.text = "MESSAGES"},
                                                               {.text = "BYTES"},
                                                               {.text = "TIME"}}};
    for (enum dcp_algorithm algorithm = 0; algorithm < DCP_LENGTH(algorithms); algorithm++) {
        const struct dcp_cost *cost = &summary->costs[algorithm];
        struct dcctl_cell *row = cells[algorithm + 1];
        snprintf(row[0].text, sizeof row->text, "%s", algorithms[algorithm]);
        snprintf(row[1].text, sizeof row->text, "%" PRIu64, cost->hops);
        snprintf(row[2].text, sizeof row->text, "%" PRIu64, cost->messages);
        snprintf(row[3].text, sizeof row->text, "%s", dcp_format_size(cost->bytes).text);
        snprintf(row[4].text, sizeof row->text, "%s", dcp_format_duration(cost->nanoseconds).text);
        snprintf(row[5].text, sizeof row->text, "%s",
                 algorithm == summary->algorithm ? "chosen" : "");
    }
    const struct dcp_link *link = &dcp_tuning.link;
    printf("\nThe model: %" PRIu64 " us a hop, %" PRIu64 " us a message, %" PRIu64 " GB/s.\n",
           link->hop_nanoseconds / 1000, link->message_nanoseconds / 1000,
           link->bytes_per_second / 1000000000);
    dcctl_table_print(stdout, cells[0], DCP_LENGTH(cells), DCP_LENGTH(cells[0]));
}

static void print_text(const struct summary *summary, const struct dcp_plan *plan) {
    printf("Agreement: stages %" PRIu64 ", messages %" PRIu64 "%s\n", summary->stages,
           summary->bundles, summary->eager ? ", which carry the data" : "");
    printf("Data: rounds %" PRIu64 ", messages %" PRIu64 ", %s for other nodes\n", summary->rounds,
           summary->messages, dcp_format_size(summary->bytes).text);
    if (summary->has_choice)
        print_costs(summary);
    if (steps) {
        putchar('\n');
        dcp_plan_print(plan, stdout);
    }
}

static int run(const struct dcctl_arguments *arguments) {
    struct dcp_error error;
    uint64_t bytes = 0, ranks = nodes * local_ranks;
    if (dcp_parse_size(size, &bytes, &error) != DC_OK)
        return dcctl_usage_error(&dcctl_plan_command, "--size: %s", error.text);
    if (ranks > DCP_MAX_RANKS || bytes > DCP_MAX_BYTES)
        return dcctl_usage_error(&dcctl_plan_command, "the limits are %d ranks and %s",
                                 DCP_MAX_RANKS, dcp_format_size(DCP_MAX_BYTES).text);
    dc_op_kind chosen = operations[arguments->choice - 1].kind;
    const struct dcp_kind *kind = &dcp_kinds[chosen];
    uint64_t blocks = kind->many[DCP_IN] || kind->many[DCP_OUT] ? ranks : 1;
    struct dcp_sketch sketch = {
        .planner = &dcp_planner,
        .signature = {.kind = (uint8_t)chosen,
                      .type = DC_FLOAT32,
                      .reduction = kind->reduces ? DC_SUM : 0,
                      .count = dcp_divide_up(bytes, blocks * sizeof(float))},
        .ranks = (uint32_t)ranks,
        .local_ranks = (uint32_t)local_ranks,
        .space = spaces[memory]};
    struct dcp_plan *plan = NULL;
    bool eager = false;
    if (dcp_sketch_plan(&sketch, 0, 0, &plan, &eager, &error) != DC_OK)
        return dcctl_report(&error);
    struct summary summary = summarise(&sketch, plan, eager);
    if (json)
        print_json(&summary);
    else
        print_text(&summary, plan);
    free(plan);
    return DCCTL_EXIT_OK;
}

const struct dcctl_command dcctl_plan_command = {
    .name = "plan",
    .summary = "Show how an operation would cross the network",
    .details = "Prints the first node's part, and the cost model's choice where there is one. It "
               "needs no daemon.",
    .examples = "dcctl plan all-reduce --nodes 64 --ranks-per-node 8 --size 256M\n"
                "dcctl plan all-gather --ranks-per-node 2 --memory malloc --steps",
    .options = options,
    .operands = DCCTL_ONE_CHOICE,
    .operand = "OPERATION",
    .choices = operation_name,
    .run = run,
};
