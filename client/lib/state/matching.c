#include "client/lib/state/matching.h"

#include "proto/op/message_key.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#define ARRIVAL_BYTES 128 /* that an unexpected message counts as, besides its data */

/* ---- Queues */

static void init_queue(struct dcc_queue *queue, uint32_t source, uint32_t tag, uint32_t place) {
    *queue = (struct dcc_queue){.source = source, .tag = tag, .place = place};
    dcp_list_init(&queue->receives);
    dcp_list_init(&queue->unexpected);
    dcp_list_init(&queue->overtaken);
}

/* By number rather than by bytes, so that tags which count up stay in one part of the tree. */
static int compare_queues(const void *first, const void *second) {
    const struct dcc_queue *a = first, *b = second;
    if (a->source != b->source)
        return a->source < b->source ? -1 : 1;
    if (a->tag != b->tag)
        return a->tag < b->tag ? -1 : 1;
    return (a->place > b->place) - (a->place < b->place);
}

static struct dcc_queue *find_queue(const struct dcc_matcher *matcher,
                                    const struct dcc_source *source, uint32_t tag, uint32_t place) {
    const struct dcc_queue *untagged = source ? &source->untagged : &matcher->untagged;
    if (!tag && !place)
        return (struct dcc_queue *)untagged;
    struct dcc_queue key = {.source = untagged->source, .tag = tag, .place = place};
    struct dcc_queue **found = tfind(&key, &matcher->tagged, compare_queues);
    return found ? *found : NULL;
}

static struct dcc_queue *get_queue(struct dcc_matcher *matcher, const struct dcc_source *source,
                                   uint32_t tag, uint32_t place) {
    struct dcc_queue *queue = find_queue(matcher, source, tag, place);
    if (queue || !(queue = malloc(sizeof *queue)))
        return queue;
    init_queue(queue, source ? source->untagged.source : DCP_ANY_SOURCE, tag, place);
    if (tsearch(queue, &matcher->tagged, compare_queues))
        return queue;
    free(queue);
    return NULL;
}

static bool is_idle(const struct dcc_queue *queue) {
    return !queue->waiting && dcp_list_empty(&queue->unexpected) &&
           dcp_list_empty(&queue->overtaken);
}

/* A program may use each tag only once. */
static void drop_if_idle(struct dcc_matcher *matcher, struct dcc_queue *queue) {
    if (queue && (queue->tag || queue->place) && is_idle(queue)) {
        tdelete(queue, &matcher->tagged, compare_queues);
        free(queue);
    }
}

void dcc_matcher_init(struct dcc_matcher *matcher) {
    *matcher = (struct dcc_matcher){0};
    init_queue(&matcher->untagged, DCP_ANY_SOURCE, 0, 0);
}

void dcc_source_init(struct dcc_source *source, uint32_t rank) {
    init_queue(&source->untagged, rank, 0, 0);
    dcp_list_init(&source->unexpected);
    source->unexpected_bytes = 0;
}

static void free_arrival(struct dcc_arrival *arrival) {
    free(arrival->data);
    free(arrival);
}

void dcc_source_free(struct dcc_source *source) {
    for (struct dcp_list *link = source->unexpected.next, *next; link != &source->unexpected;
         link = next) {
        next = link->next;
        free_arrival(DCP_CONTAINER(link, struct dcc_arrival, source_link));
    }
}

void dcc_matcher_free(struct dcc_matcher *matcher) {
    tdestroy(matcher->tagged, free);
}

bool dcc_matcher_is_clear(const struct dcc_matcher *matcher, const struct dcc_source *source,
                          uint32_t tag) {
    const struct dcc_queue *own = find_queue(matcher, source, tag, 0);
    const struct dcc_queue *any = find_queue(matcher, NULL, tag, 0);
    return (!own || is_idle(own)) && !(any && any->waiting);
}

/* ---- Receives */

static void bind(struct dcc_receive *receive, struct dcc_arrival *arrival) {
    receive->arrival = arrival;
    arrival->receive = receive;
}

static void dequeue(struct dcc_receive *receive) {
    dcp_list_remove(&receive->link);
    receive->queue->uncounted &= --receive->queue->waiting > 0;
    receive->queue = NULL;
}

static void take_unexpected(struct dcc_matcher *matcher, struct dcc_receive *receive,
                            struct dcc_arrival *arrival) {
    const struct dcp_envelope *envelope = &arrival->envelope;
    dcp_list_remove(&arrival->link);
    dcp_list_remove(&arrival->any_link);
    dcp_list_remove(&arrival->source_link);
    arrival->source->unexpected_bytes -= ARRIVAL_BYTES + envelope->size;
    drop_if_idle(matcher, find_queue(matcher, arrival->source, envelope->tag, envelope->place));
    drop_if_idle(matcher, find_queue(matcher, NULL, envelope->tag, envelope->place));
    bind(receive, arrival);
}

bool dcc_matcher_post(struct dcc_matcher *matcher, struct dcc_receive *receive,
                      struct dcc_source *source, uint32_t tag, uint32_t place) {
    *receive = (struct dcc_receive){.order = matcher->receives++};
    struct dcc_queue *queue = get_queue(matcher, source, tag, place);
    if (!queue)
        return false;
    struct dcp_list *first = queue->unexpected.next;
    if (first != &queue->unexpected) {
        take_unexpected(matcher, receive,
                        source ? DCP_CONTAINER(first, struct dcc_arrival, link)
                               : DCP_CONTAINER(first, struct dcc_arrival, any_link));
        return true;
    }
    receive->queue = queue;
    receive->number = queue->messages + queue->waiting++;
    dcp_list_append(&queue->receives, &receive->link);
    return true;
}

void dcc_matcher_finish(struct dcc_matcher *matcher, struct dcc_receive *receive) {
    struct dcc_queue *queue = receive->queue;
    struct dcc_arrival *arrival = receive->arrival;
    if (queue) {
        queue->uncounted = true;
        dequeue(receive);
        drop_if_idle(matcher, queue);
    } else if (arrival) {
        dcp_list_remove(&arrival->overtaken_link);
        free_arrival(arrival);
        receive->arrival = NULL;
    }
}

uint32_t dcc_receive_number(const struct dcc_matcher *matcher, const struct dcc_receive *receive) {
    const struct dcc_queue *queue = receive->queue;
    const struct dcc_arrival *arrival = receive->arrival;
    if (arrival && (!arrival->envelope.tag || dcc_receive_has_message(receive)))
        return arrival->envelope.number;
    if (queue && !queue->tag && !queue->uncounted && !matcher->untagged.waiting)
        return receive->number % DCP_UNNUMBERED;
    return DCP_UNNUMBERED | (uint32_t)receive->order;
}

uint64_t dcc_receive_ordinal(const struct dcc_matcher *matcher, const struct dcc_receive *receive) {
    uint32_t number = dcc_receive_number(matcher, receive);
    if (number >= DCP_UNNUMBERED)
        return DCC_NO_ORDINAL;
    if (!receive->arrival)
        return receive->number;
    /* An envelope has only the low bits. */
    uint64_t known = receive->arrival->source->untagged.messages;
    return known - (known - number) % DCP_UNNUMBERED;
}

/* ---- Messages */

static struct dcc_receive *earliest_receive(struct dcc_queue *own, struct dcc_queue *any) {
    struct dcc_receive *named = DCP_FIRST(struct dcc_receive, &own->receives);
    struct dcc_receive *open = DCP_FIRST(struct dcc_receive, &any->receives);
    return named && !(open && open->order < named->order) ? named : open;
}

/* Gives the source's next message with this tag its receive, or its place among the unexpected. */
static bool add_arrival(struct dcc_source *source, struct dcc_queue *own, struct dcc_queue *any) {
    struct dcc_arrival *arrival = malloc(sizeof *arrival);
    if (!arrival)
        return false;
    *arrival = (struct dcc_arrival){.source = source,
                                    .envelope = {.tag = own->tag,
                                                 .place = own->place,
                                                 .number = own->messages++ % DCP_UNNUMBERED}};
    dcp_list_append(&own->overtaken, &arrival->overtaken_link);
    struct dcc_receive *receive = earliest_receive(own, any);
    if (receive) {
        own->uncounted |= receive->queue == any && own->waiting;
        dequeue(receive);
        bind(receive, arrival);
        return true;
    }
    dcp_list_append(&own->unexpected, &arrival->link);
    dcp_list_append(&any->unexpected, &arrival->any_link);
    dcp_list_append(&source->unexpected, &arrival->source_link);
    source->unexpected_bytes += ARRIVAL_BYTES;
    return true;
}

/* The message that an envelope is. Those that it has overtaken get their receives first. */
static struct dcc_arrival *find_arrival(struct dcc_source *source, struct dcc_queue *own,
                                        struct dcc_queue *any, uint32_t overtaken) {
    struct dcp_list *link = &own->overtaken;
    for (uint64_t i = 0; i <= overtaken; i++, link = link->next)
        if (link->next == &own->overtaken && !add_arrival(source, own, any))
            return NULL;
    return DCP_CONTAINER(link, struct dcc_arrival, overtaken_link);
}

static bool is_known(const struct dcc_queue *own, const struct dcp_envelope *envelope) {
    const struct dcp_list *link = own->overtaken.next;
    for (uint32_t i = 0; i < envelope->overtaken && link != &own->overtaken; i++)
        link = link->next;
    return link != &own->overtaken;
}

static dc_status take_message(struct dcc_source *source, struct dcc_queue *own,
                              struct dcc_queue *any, const struct dcp_envelope *envelope,
                              const char *data, struct dcc_receive **receive) {
    if (source->unexpected_bytes + ARRIVAL_BYTES + envelope->size > DCP_MAX_UNEXPECTED &&
        !earliest_receive(own, any) && !is_known(own, envelope))
        return DC_PENDING;
    struct dcc_arrival *arrival = find_arrival(source, own, any, envelope->overtaken);
    if (!arrival || (envelope->size && !(arrival->data = malloc(envelope->size))))
        return DC_ERR_NO_MEMORY;
    if (envelope->size)
        memcpy(arrival->data, data, envelope->size);
    arrival->envelope = *envelope;
    dcp_list_remove(&arrival->overtaken_link);
    if (!(*receive = arrival->receive))
        source->unexpected_bytes += envelope->size;
    return DC_OK;
}

dc_status dcc_matcher_arrive(struct dcc_matcher *matcher, struct dcc_source *source,
                             const struct dcp_envelope *envelope, const char *data,
                             struct dcc_receive **receive) {
    struct dcc_queue *own = get_queue(matcher, source, envelope->tag, envelope->place);
    struct dcc_queue *any = get_queue(matcher, NULL, envelope->tag, envelope->place);
    dc_status status =
        own && any ? take_message(source, own, any, envelope, data, receive) : DC_ERR_NO_MEMORY;
    drop_if_idle(matcher, own);
    drop_if_idle(matcher, any);
    return status;
}
