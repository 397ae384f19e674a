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

/* After a failure, the next call begins anew, without the rails that are avoided by then. */
static void on_probed(void *argument, uint64_t nanoseconds, const char *trouble) {
    (void)nanoseconds;
    struct dcd_fabric *fabric = argument;
    fabric->survey.has_failed |= trouble != NULL;
    if (!--fabric->survey.probes && !fabric->survey.has_failed)
        end_pass(fabric);
}

static void start_pass(struct dcd_fabric *fabric) {
    struct dcd_survey *survey = &fabric->survey;
    survey->began = dcp_now();
    survey->probes = (unsigned)__builtin_popcount(survey->rails);
    for (uint32_t rails = survey->rails; rails; rails &= rails - 1)
        dcd_fabric_probe(fabric, survey->host, (unsigned)__builtin_ctz(rails), survey->size,
                         dcd_fabric_timeout_ms(fabric), on_probed, fabric);
}

void dcd_fabric_survey(struct dcd_fabric *fabric, uint32_t host, void (*waited)(void *context)) {
    if (fabric->link.rails || fabric->survey.probes || !dcd_fabric_rails_with(fabric, host))
        return;
    fabric->survey = (struct dcd_survey){.host = host,
                                         .rails = dcd_paths_choose(fabric->neighbours[host], 0, 0),
                                         .size = SMALL_PROBE,
                                         .passes = 4,
                                         .fastest = UINT64_MAX,
                                         .waited = waited,
                                         .started_ms = dcd_fabric_now_ms(fabric)};
    start_pass(fabric);
}

struct dcp_link dcd_fabric_link(const struct dcd_fabric *fabric) {
    return fabric->link;
}
