/* Measures the links for the cost model, by probing all rails to one host at once. Small probes
 * give the latency. Then they grow until the latency no longer matters. Each size is sent several
 * times and the fastest counts, since the first opens connections and registers memory. */
#include "daemon/base/log.h"
#include "daemon/fabric/paths.h"
#include "proto/base/units.h"

#include <string.h>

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

static uint64_t least_time(const struct dcd_survey *survey) {
    uint64_t least = UINT64_MAX;
    for (uint32_t rails = survey->rails; rails; rails &= rails - 1)
        least = dcp_min(least, survey->fastest[__builtin_ctz(rails)]);
    return least;
}

static void conclude(struct dcd_fabric *fabric) {
    const struct dcd_survey *survey = &fabric->survey;
    struct dcp_link *link = &fabric->link;
    link->hop_nanoseconds = dcp_max(survey->latency / ONE_WAY_TRIPS, 1);
    for (uint32_t rails = survey->rails; rails; rails &= rails - 1, link->rails++) {
        uint64_t time = survey->fastest[__builtin_ctz(rails)];
        /* Noise could leave nothing once the latency is taken away. */
        link->bytes_per_second +=
            survey->size * DCP_SECOND / (time - dcp_min(survey->latency, time / 2));
    }
    dcd_log(DCD_DEBUG, "the link to %s takes %s, and carries %s/s",
            dcd_config_host_name(fabric->options.config, survey->host),
            dcp_format_duration(link->hop_nanoseconds).text,
            dcp_format_size(link->bytes_per_second).text);
}

static void start_size(struct dcd_fabric *fabric, uint64_t size, unsigned passes) {
    fabric->survey.size = size;
    fabric->survey.passes = passes;
    memset(fabric->survey.fastest, 0xff, sizeof fabric->survey.fastest);
    start_pass(fabric);
}

static void end_pass(struct dcd_fabric *fabric) {
    struct dcd_survey *survey = &fabric->survey;
    if (--survey->passes) {
        start_pass(fabric);
    } else if (survey->size == SMALL_PROBE) {
        survey->latency = least_time(survey);
        start_size(fabric, FIRST_LARGE_PROBE, 2);
    } else if (survey->size < DCD_PROBE_LIMIT &&
               least_time(survey) <= 3 * survey->latency + LONG_ENOUGH) {
        start_size(fabric, dcp_min(4 * survey->size, DCD_PROBE_LIMIT), 2);
    } else {
        conclude(fabric);
    }
}

/* Begins anew, on those of the rails that are not avoided. */
static void start(struct dcd_fabric *fabric, uint32_t rails) {
    struct dcd_survey *survey = &fabric->survey;
    survey->rails = rails & dcd_paths_choose(fabric->neighbours[survey->host], 0, 0);
    survey->failed = 0;
    start_size(fabric, SMALL_PROBE, 4);
}

static void on_probed(void *argument, uint64_t nanoseconds, const char *trouble) {
    const struct dcd_path *path = argument;
    struct dcd_fabric *fabric = path->neighbour->fabric;
    struct dcd_survey *survey = &fabric->survey;
    survey->fastest[path->rail] = dcp_min(survey->fastest[path->rail], dcp_max(nanoseconds, 1));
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
