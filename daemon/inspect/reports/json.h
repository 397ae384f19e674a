/* Writing the reports' JSON. All of these accept the NULL that cJSON gives for lack of memory. */
#ifndef DCD_INSPECT_REPORTS_JSON_H
#define DCD_INSPECT_REPORTS_JSON_H

#include "daemon/monitor/facts/sites.h"

#include <cJSON.h>
#include <stdio.h>

/* Appends a new object. */
cJSON *dcd_json_item(cJSON *array);

/* As digits, because cJSON's doubles lose some. */
void dcd_json_count(cJSON *object, const char *key, uint64_t value);
void dcd_json_count_if(cJSON *object, const char *key, bool known, uint64_t value); /* or null */
void dcd_json_seconds(cJSON *object, const char *key, uint64_t nanoseconds);
void dcd_json_seconds_if(cJSON *object, const char *key, bool known, uint64_t nanoseconds);

/* Made harmless. NULL is null. */
void dcd_json_text(cJSON *object, const char *key, const char *text);
void dcd_json_append_text(cJSON *array, const char *text);

/* A group's id, which is its epoch. */
void dcd_json_id(cJSON *object, const char *key, uint64_t epoch);

/* `operation`, in words, and its `kind`, `label`, `sequence`, `from`, `to` and `graph`. */
void dcd_json_operation(cJSON *object, const struct dcd_operation_key *key, unsigned kind,
                        const char label[DCP_LABEL_SIZE]);

/* `site` and `shapes`, of one rank. */
void dcd_json_site(cJSON *object, const struct dcp_site *site);

/* `sites`, each with its `ranks`, and `called` in words. Frees them. */
void dcd_json_sites(cJSON *object, struct dcd_sites sites);

/* `type` and `bytes`. */
void dcd_json_payload(cJSON *object, const struct dcp_entry *entry, uint64_t bytes);

/* `rank`, `pid` and `node`. `member` may be NULL. */
void dcd_json_rank(cJSON *object, const struct dcd_facts *facts, uint32_t rank,
                   const struct dcd_member_fact *member);

/* `job`, `group`, `group_id` and `uid`, in a row that belongs to a group. */
void dcd_json_group(cJSON *object, const struct dcd_group_fact *group);

/* An item of `gaps`. `node` may be NULL. */
cJSON *dcd_json_gap(const char *node, bool heard);

/* A report is an object of lists, which are written item by item so that none is held whole. */
struct dcd_json_writer {
    FILE *out;
    bool failed; /* memory ran out */
    bool has_fields, has_list, has_item;
};

/* Before the first list: the report's other fields, of which there must be some. Deletes them. */
void dcd_writer_fields(struct dcd_json_writer *writer, cJSON *object);

void dcd_writer_list(struct dcd_json_writer *writer, const char *key);

/* Deletes the item. */
void dcd_writer_add(struct dcd_json_writer *writer, cJSON *item);
void dcd_writer_end(struct dcd_json_writer *writer);

/* Lists `gaps`: the nodes that did not answer, or had too much to tell. */
void dcd_writer_gaps(struct dcd_json_writer *writer, const struct dcd_facts *facts);

#endif
