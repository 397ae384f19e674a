/* Measures the links for the cost model, by probing all rails to one host at once. Small probes
 * give the latency. Then they grow until the latency no longer matters. Each size is sent several
 * times and the fastest counts, since the first opens connections and registers memory. */
#include "daemon/base/log.h"
#include "daemon/fabric/paths.h"
#include "proto/base/units.h"

#define SMALL_PROBE 8
#define FIRST_LARGE_PROBE (128 * DCP_KIB)
#define LONG_ENOUGH (4 * DCP_MILLISECOND) /* beyond the latency */
#define WORTH_WAITING_MS 100
#define ONE_WAY_TRIPS 4 /* in a bulk: see bulk.h */

static void start_pass(struct dcd_fabric *fabric);

void dcd_survey_poll(struct dcd_fabric *fabric) {
    struct dcd_survey *survey = &fabric->survey;
    void (*waited)(void *) = survey->waited;
    if (!waited ||
        (survey->probes && dcd_fabric_now_ms(fabric) < survey->started_ms + WORTH_WAITING_MS))
        return;
    survey->waited = NULL;
    waited(fabric->options.context);
}

bool dcd_fabric_is_worth_waiting(const struct dcd_fabric *fabric) {
    return fabric && fabric->survey.waited;
}

static void conclude(struct dcd_fabric *fabric) {
    const struct dcd_survey *survey = &fabric->survey;
    /* Noise could leave nothing once the latency is taken away. */
    uint64_t moving = survey->fastest - dcp_min(survey->latency, survey->fastest / 2);
    uint64_t rails = (uint64_t)__builtin_popcount(survey->rails);
    fabric->link = (struct dcp_link){.hop_nanoseconds = dcp_max(survey->latency / ONE_WAY_TRIPS, 1),
                                     .bytes_per_second = survey->size * rails * DCP_SECOND / moving,
                                     .rails = rails};
    dcd_log(DCD_DEBUG, "the link to %s takes %s, and carries %s/s",
            dcd_config_host_name(fabric->options.config, survey->host),
            dcp_format_duration(fabric->link.hop_nanoseconds).text,
            dcp_format_size(fabric->link.bytes_per_second).text);
}

static void end_pass(struct dcd_fabric *fabric) {
    struct dcd_survey *survey = &fabric->survey;
    survey->fastest = dcp_min(survey->fastest, dcp_max(dcp_now() - survey->began, 2));
    if (--survey->passes) {
        start_pass(fabric);
        return;
    }
    if (survey->size == SMALL_PROBE) {
        survey->latency = survey->fastest;
    } else if (survey->size == DCD_PROBE_LIMIT ||
               survey->fastest > 3 * survey->latency + LONG_ENOUGH) {
        conclude(fabric);
        return;
    }
    survey->size = dcp_min(dcp_max(4 * survey->size, FIRST_LARGE_PROBE), DCD_PROBE_LIMIT);
    survey->fastest = UINT64_MAX;
    survey->passes = 2;
    start_pass(fabric);
}

/* Begins anew, on those of the rails that are not avoided. */
static void start(struct dcd_fabric *fabric, uint32_t rails) {
    struct dcd_survey *survey = &fabric->survey;
    survey->rails = rails & dcd_paths_choose(fabric->neighbours[survey->host], 0, 0);
    survey->failed = 0;
    survey->size = SMALL_PROBE;
    survey->passes = 4;
    survey->fastest = UINT64_MAX;
    start_pass(fabric);
}

static void on_probed(void *argument, uint64_t nanoseconds, const char *trouble) {
    (void)nanoseconds;
    const struct dcd_path *path = argument;
    struct dcd_fabric *fabric = path->neighbour->fabric;
    struct dcd_survey *survey = &fabric->survey;
    survey->failed |= trouble ? 1U << path->rail : 0;
    if (--survey->probes)
        return;
    if (survey->failed)
        start(fabric, survey->rails & ~survey->failed);
    else
        end_pass(fabric);
}

static void start_pass(struct dcd_fabric *fabric) {
    struct dcd_survey *survey = &fabric->survey;
    survey->began = dcp_now();
    survey->probes = (unsigned)__builtin_popcount(survey->rails);
    for (uint32_t rails = survey->rails; rails; rails &= rails - 1) {
        unsigned rail = (unsigned)__builtin_ctz(rails);
        dcd_fabric_probe(fabric, survey->host, rail, survey->size, dcd_fabric_timeout_ms(fabric),
                         on_probed, &fabric->neighbours[survey->host]->paths[rail]);
    }
}

void dcd_fabric_survey(struct dcd_fabric *fabric, uint32_t host, void (*waited)(void *context)) {
    if (fabric->link.rails || fabric->survey.probes || !dcd_fabric_rails_with(fabric, host))
        return;
    fabric->survey = (struct dcd_survey){
        .host = host, .waited = waited, .started_ms = dcd_fabric_now_ms(fabric)};
    start(fabric, UINT32_MAX);
}

struct dcp_link dcd_fabric_link(const struct dcd_fabric *fabric) {
    struct dcp_link link = fabric->link;
    for (size_t rail = 0; !fabric->link.rails && rail < fabric->rail_count; rail++)
        link.rails += fabric->rails[rail] != NULL;
    return link;
}
