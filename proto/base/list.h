/* Intrusive circular lists. */
#ifndef DCP_LIST_H
#define DCP_LIST_H

#include "proto/base/util.h"

struct dcp_list {
    struct dcp_list *next, *previous;
};

static inline void dcp_list_init(struct dcp_list *list) {
    list->next = list->previous = list;
}

static inline bool dcp_list_empty(const struct dcp_list *list) {
    return list->next == list;
}

/* Inserts `link` before `list`: at the end, when that is the list's head. */
static inline void dcp_list_append(struct dcp_list *list, struct dcp_list *link) {
    link->next = list;
    link->previous = list->previous;
    list->previous->next = link;
    list->previous = link;
}

static inline void dcp_list_remove(struct dcp_list *link) {
    link->previous->next = link->next;
    link->next->previous = link->previous;
    dcp_list_init(link);
}

/* Appends all of `from`, which is then empty. */
static inline void dcp_list_move_all(struct dcp_list *list, struct dcp_list *from) {
    if (dcp_list_empty(from))
        return;
    from->next->previous = list->previous;
    list->previous->next = from->next;
    from->previous->next = list;
    list->previous = from->previous;
    dcp_list_init(from);
}

static inline void *dcp_list_item(const struct dcp_list *list, struct dcp_list *link,
                                  size_t offset) {
    return link == list ? NULL : (char *)link - offset;
}

/* Items are linked through a field named `link`. NULL past the end. */
#define DCP_FIRST(type, list) ((type *)dcp_list_item(list, (list)->next, offsetof(type, link)))
#define DCP_NEXT(type, item, list) \
    ((type *)dcp_list_item(list, (item)->link.next, offsetof(type, link)))

/* The body may remove the current item, and no other. */
// NOLINTBEGIN(bugprone-macro-parentheses): `type` and `item` are declared here
#define DCP_EACH(type, item, list)                         \
    for (type *item = DCP_FIRST(type, list), *item##_next; \
         item && (item##_next = DCP_NEXT(type, item, list), 1); item = item##_next)
// NOLINTEND(bugprone-macro-parentheses)

#endif
