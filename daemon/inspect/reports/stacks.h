/* The parts of `why` that say where ranks stand in their programs. */
#ifndef DCD_INSPECT_REPORTS_STACKS_H
#define DCD_INSPECT_REPORTS_STACKS_H

#include "daemon/inspect/reports/json.h"
#include "daemon/monitor/waits/whereabouts.h"

/* `line` and `answer`. `member` may be NULL. */
void dcd_json_line(cJSON *object, const struct dcd_facts *facts,
                   const struct dcd_member_fact *member);

/* `whereabouts`, of the ranks that the wait lacks. */
void dcd_json_missing(cJSON *object, const struct dcd_facts *facts, const struct dcd_wait *wait);

/* Lists `whereabouts` and `stacks`, of all ranks of the jobs that were asked about. */
void dcd_writer_stacks(struct dcd_json_writer *writer, const struct dcd_facts *facts);

/* Whether any stack found no room. */
bool dcd_stacks_are_partial(const struct dcd_facts *facts);

#endif
