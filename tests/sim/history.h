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
    uint64_t serial, epoch;       /* that it is sent under */
    enum error_code earlier_code; /* if it was rejected before, and the store may have forgotten */
    unsigned answered_by;         /* which of the store's processes */
    enum outcome outcome;
    enum error_code code;
    uint64_t chunk;   /* from the acknowledgement */
    bool changed;     /* the model */
    struct view view; /* after it, once it is settled */
};

/* Starts zeroed but for `plan`. */
struct history {
    const struct plan *plan;
    VEC(struct step) steps;
    size_t settled;      /* all before this have their answers */
    size_t acknowledged; /* recovery must reach this */
    size_t published;    /* and the file must show this even before recovery */
    size_t changed;      /* the position after the last one that changed the model */
    struct model model;  /* at `settled` */
    bool short_of_space; /* so any change may be rejected, and a publish put off */
    bool reads_fail;     /* the same, with another error */
};

static inline bool history_is_hindered(const struct history *history)
{
    return history->short_of_space || history->reads_fail;
}

/* Records an answer, and fails if the model would not have given it. */
int history_answer(struct history *history, size_t step, enum error_code code, uint64_t chunk,
                   struct error *err);
/* The first position from `least` on at which the store may have looked like this, or SIZE_MAX.
 * With `losses`, the view may lack some of what the store held. */
size_t history_find(const struct history *history, const struct view *view, size_t least,
                    bool losses);
/* The highest that view_end can get, whichever open operations go through. */
unsigned history_highest_end(const struct history *history);
/* The model if every open operation goes through. */
struct model history_expect(const struct history *history);

#endif
