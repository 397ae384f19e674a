#include "daemon/inspect/reports/json.h"

#include "daemon/monitor/facts/lookup.h"
#include "proto/base/text.h"
#include "proto/base/types.h"
#include "proto/engine/channel.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

cJSON *dcd_json_item(cJSON *array) {
    cJSON *item = cJSON_CreateObject();
    if (cJSON_AddItemToArray(array, item))
        return item;
    cJSON_Delete(item);
    return NULL;
}

void dcd_json_count(cJSON *object, const char *key, uint64_t value) {
    char digits[24];
    snprintf(digits, sizeof digits, "%" PRIu64, value);
    cJSON_AddRawToObject(object, key, digits);
}

void dcd_json_seconds(cJSON *object, const char *key, uint64_t nanoseconds) {
    char digits[32];
    snprintf(digits, sizeof digits, "%" PRIu64 ".%09" PRIu64, nanoseconds / DCP_SECOND,
             nanoseconds % DCP_SECOND);
    cJSON_AddRawToObject(object, key, digits);
}

static cJSON *create_text(const char *text) {
    char safe[sizeof(struct dcp_error)];
    if (!text)
        return cJSON_CreateNull();
    snprintf(safe, sizeof safe, "%s", text);
    dcp_text_sanitize(safe, sizeof safe);
    return cJSON_CreateString(safe);
}

void dcd_json_text(cJSON *object, const char *key, const char *text) {
    cJSON *item = create_text(text);
    if (!cJSON_AddItemToObject(object, key, item))
        cJSON_Delete(item);
}

void dcd_json_append_text(cJSON *array, const char *text) {
    cJSON *item = create_text(text);
    if (!cJSON_AddItemToArray(array, item))
        cJSON_Delete(item);
}

void dcd_json_id(cJSON *object, const char *key, uint64_t epoch) {
    char id[24];
    snprintf(id, sizeof id, "%016" PRIx64, epoch);
    cJSON_AddStringToObject(object, key, id);
}

void dcd_json_count_if(cJSON *object, const char *key, bool known, uint64_t value) {
    if (known)
        dcd_json_count(object, key, value);
    else
        cJSON_AddNullToObject(object, key);
}

void dcd_json_seconds_if(cJSON *object, const char *key, bool known, uint64_t nanoseconds) {
    if (known)
        dcd_json_seconds(object, key, nanoseconds);
    else
        cJSON_AddNullToObject(object, key);
}

void dcd_json_operation(cJSON *object, const struct dcd_operation_key *key, unsigned kind,
                        const char label[DCP_LABEL_SIZE]) {
    char what[DCP_WHAT_SIZE];
    uint64_t channel = key->channel;
    dcp_channel_describe(channel, key->sequence, kind, label, what, sizeof what);
    dcd_json_text(object, "operation", what);
    dcd_json_text(object, "kind", dcp_kind(kind) ? dcp_kind(kind)->name : NULL);
    dcd_json_text(object, "label", label[0] ? label : NULL);
    uint64_t number = dcp_key_number(channel, key->sequence);
    dcd_json_count_if(object, "sequence", number != DCP_NO_SEQUENCE, number);
    dcd_json_count_if(object, "tag", DCP_IS_PAIR(channel), dcp_key_tag(channel, key->sequence));
    dcd_json_count_if(object, "from", dcd_has_two_ends(channel), DCP_PAIR_END(channel, 0));
    dcd_json_count_if(object, "to", DCP_IS_PAIR(channel), DCP_PAIR_END(channel, 1));
    dcd_json_count_if(object, "graph", DCP_CAPTURE_OF(channel), DCP_CAPTURE_OF(channel));
}

void dcd_json_site(cJSON *object, const struct dcp_site *site) {
    dcd_json_text(object, "site", site->line[0] ? site->line : NULL);
    dcd_json_text(object, "shapes", site->shapes[0] ? site->shapes : NULL);
}

void dcd_json_sites(cJSON *object, struct dcd_sites sites) {
    cJSON *list = cJSON_AddArrayToObject(object, "sites");
    for (const struct dcd_rank_site *each = sites.begin; each != sites.end;) {
        cJSON *item = dcd_json_item(list);
        dcd_json_site(item, each->site);
        cJSON *ranks = cJSON_AddArrayToObject(item, "ranks");
        for (const struct dcd_rank_site *next = dcd_sites_next(&sites, each); each != next; each++)
            if (ranks)
                cJSON_AddItemToArray(ranks, cJSON_CreateNumber(each->rank));
    }
    char called[sizeof(struct dcp_error)] = "";
    dcd_sites_describe(&sites, called, sizeof called);
    dcd_json_text(object, "called", called[0] ? called : NULL);
    free(sites.begin);
}

void dcd_json_payload(cJSON *object, const struct dcp_entry *entry, uint64_t bytes) {
    dcd_json_text(object, "type", entry->kind == DC_OP_BARRIER ? NULL : dcp_type_name(entry->type));
    dcd_json_count(object, "bytes", bytes);
}

void dcd_json_rank(cJSON *object, const struct dcd_facts *facts, uint32_t rank,
                   const struct dcd_member_fact *member) {
    dcd_json_count(object, "rank", rank);
    dcd_json_count_if(object, "pid", member, member ? member->pid : 0);
    dcd_json_text(object, "node", member ? dcd_find_node(facts, member->host)->name : NULL);
}

void dcd_json_group(cJSON *object, const struct dcd_group_fact *group) {
    dcd_json_text(object, "job", group->job);
    dcd_json_text(object, "group", group->name);
    dcd_json_id(object, "group_id", group->epoch);
    dcd_json_count(object, "uid", group->uid);
}

cJSON *dcd_json_gap(const char *node, bool heard) {
    cJSON *gap = cJSON_CreateObject();
    dcd_json_text(gap, "node", node);
    dcd_json_text(gap, "cause", heard ? "too_much" : "no_answer");
    return gap;
}

void dcd_writer_fields(struct dcd_json_writer *writer, cJSON *object) {
    char *text = cJSON_PrintUnformatted(object);
    writer->failed |= !text;
    if (text)
        fwrite(text, 1, strlen(text) - 1, writer->out); /* all but the closing brace */
    writer->has_fields = true;
    cJSON_free(text);
    cJSON_Delete(object);
}

void dcd_writer_list(struct dcd_json_writer *writer, const char *key) {
    const char *first = writer->has_fields ? ",\n" : "{";
    fprintf(writer->out, "%s\"%s\":[", writer->has_list ? "],\n" : first, key);
    writer->has_list = true;
    writer->has_item = false;
}

void dcd_writer_add(struct dcd_json_writer *writer, cJSON *item) {
    char *text = cJSON_PrintUnformatted(item);
    writer->failed |= !text;
    if (text)
        fprintf(writer->out, "%s\n%s", writer->has_item ? "," : "", text);
    writer->has_item = true;
    cJSON_free(text);
    cJSON_Delete(item);
}

void dcd_writer_end(struct dcd_json_writer *writer) {
    if (writer->has_list)
        fputs("]}\n", writer->out);
}

void dcd_writer_gaps(struct dcd_json_writer *writer, const struct dcd_facts *facts) {
    dcd_writer_list(writer, "gaps");
    DCD_EACH_ROW (struct dcd_node_fact, node, DCD_ALL(facts, DCD_NODES))
        if (!node->heard || node->partial)
            dcd_writer_add(writer, dcd_json_gap(node->name, node->heard));
}
