/* When an operation times out, its nodes are asked where their ranks are, and the answers become
 * the group's failure. */
#ifndef DCD_INQUIRY_H
#define DCD_INQUIRY_H

#include "daemon/group/group.h"

void dcd_inquiry_open(struct dcd_channel *channel, uint64_t sequence, uint64_t waited);
void dcd_inquiry_answer(struct dcd_group *group, uint32_t host,
                        const struct dcd_question *question);
void dcd_inquiry_hear(struct dcd_group *group, const struct dcd_question *question,
                      const struct dcd_sighting *sightings, size_t count);

#endif
