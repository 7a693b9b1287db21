/* A client's use of one file, from the moment that it asks for it. folder_visit begins one. */
#ifndef SERVER_VISIT_H
#define SERVER_VISIT_H

#include "daemon/server/commons.h"
#include "daemon/server/connection.h"

enum visit_kind {
    VISIT_STORE,  /* for its chunks, so the store is opened */
    VISIT_BORROW, /* for an h5py program, so the store is closed */
    VISIT_LOOK,   /* only to learn whether it is open either way; it ends with its answer */
};

struct served;

/* It must stay where it is until it has ended. */
struct visit {
    enum visit_kind kind;
    struct store_wish wish;
    struct connection *connection;
    /* Is called once, from a later part of the loop's turn, unless the visit ends first. Without
     * `served` the visit is refused, and has ended. The callee then takes over `err`. */
    void (*answer)(struct visit *visit, struct served *served, struct error *err);
    /* For a borrower: a new object that tells of its open file, or NULL. */
    json_t *(*describe)(const struct visit *visit);
    struct link link; /* in the list of whatever it waits for, or is using */
};

static inline void visit_end(struct visit *visit)
{
    list_leave(&visit->link);
}

static inline void visit_refuse(struct visit *visit, const struct error *why)
{
    struct error copy = {0};
    error_assign(&copy, why);
    visit_end(visit);
    visit->answer(visit, NULL, &copy);
}

#endif
