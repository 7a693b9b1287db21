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

/* Takes the first link out of a list, or gives NULL. */
static inline struct link *list_take_first(struct link *list)
{
    if (list_empty(list))
        return NULL;
    struct link *first = list->next;
    list_leave(first);
    return first;
}

/* Moves all of `from` to the end of `list`. */
static inline void list_append_all(struct link *list, struct link *from)
{
    if (list_empty(from))
        return;
    from->next->previous = list->previous;
    from->previous->next = list;
    list->previous->next = from->next;
    list->previous = from->previous;
    list_init(from);
}

#endif
