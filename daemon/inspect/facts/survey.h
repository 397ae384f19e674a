/* Turns this node's live state into facts. */
#ifndef DCD_SURVEY_H
#define DCD_SURVEY_H

#include "daemon/inspect/facts/facts.h"
#include "daemon/inspect/facts/job.h"

/* Who waits for what, in the scope's jobs and in the other jobs of their tenants. */
void dcd_survey_waits(const struct dcd *dcd, const struct dcd_scope *scope,
                      struct dcd_facts *facts);

/* The joins that wait, which every node hears of. */
void dcd_survey_joins(const struct dcd *dcd, const struct dcd_scope *scope,
                      struct dcd_facts *facts);

/* The little that is known here about ranks on other nodes. */
void dcd_survey_absent(const struct dcd *dcd, const struct dcd_scope *scope,
                       const struct dcd_hosts *hosts, struct dcd_facts *facts);

/* A group, its failure, its local members and what they have posted. */
void dcd_survey_group(const struct dcd_group *group, bool asked_about, struct dcd_facts *facts);

#endif
