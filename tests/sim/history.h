/* What a producer knows: each operation that it sent, and its answer if one came. From that follow
 * the states that a file may be in. A position counts operations from the start. */
#ifndef SIM_HISTORY_H
#define SIM_HISTORY_H

#include "tests/sim/model.h"

enum outcome {
    OUTCOME_OPEN,
    OUTCOME_DONE,
    OUTCOME_REJECTED,
};

struct step {
    struct op op;
    enum outcome outcome;
    enum error_code code;
    uint64_t chunk;   /* from the acknowledgement */
    struct view view; /* after it, once it is settled */
};

/* Starts zeroed but for `plan`. */
struct history {
    const struct plan *plan;
    VEC(struct step) steps;
    size_t settled;      /* all before this have their answers */
    size_t acknowledged; /* recovery must reach this */
    size_t published;    /* and the file must show this even before recovery */
    struct model model;  /* at `settled` */
    bool hindered;       /* the disk may cause any rejection, or put off a publish */
};

/* Records an answer, and fails if the model would not have given it. */
int history_answer(struct history *history, size_t step, enum error_code code, uint64_t chunk,
                   struct error *err);
/* The first position from `least` on at which the store may have looked like this, or SIZE_MAX. */
size_t history_find(const struct history *history, const struct view *view, size_t least);
/* The model if every open operation goes through. */
struct model history_expect(const struct history *history);

#endif
