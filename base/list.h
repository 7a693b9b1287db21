/* Circular lists whose links lie within their members. A link that is in no list, like an empty
 * list, points to itself. */
#ifndef BASE_LIST_H
#define BASE_LIST_H

#include <stdbool.h>
#include <stddef.h>

struct link {
    struct link *next, *previous;
};

#define MEMBER_OF(link, type, field) ((type *)(void *)((char *)(link)-offsetof(type, field)))

static inline void list_init(struct link *link)
{
    link->next = link->previous = link;
}

static inline bool list_empty(const struct link *list)
{
    return list->next == list;
}

static inline void list_leave(struct link *link)
{
    link->previous->next = link->next;
    link->next->previous = link->previous;
    list_init(link);
}

/* Takes `link` out of any list that it is in, and puts it at the end of this one. */
static inline void list_append(struct link *list, struct link *link)
{
    list_leave(link);
    *link = (struct link){list, list->previous};
    list->previous->next = link;
    list->previous = link;
}

static inline void list_append_all(struct link *list, struct link *from)
{
    while (!list_empty(from))
        list_append(list, from->next);
}

#endif
