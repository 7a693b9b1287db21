/* Decides which datasets have chunks and how large those are, and gives each its schema. */
#ifndef ADOPT_LAYOUT_H
#define ADOPT_LAYOUT_H

#include "daemon/adopt/input.h"
#include "daemon/adopt/member.h"

/* What was chosen for one dataset, beyond the schema that its member now has. */
struct choice {
    struct member *member;
    const struct h5_object *object; /* the member's */
    const struct dataset *old;      /* of the same name before an edit, or NULL */
    json_t *layout;                 /* as marks_layout gives it, or NULL for a value */
    bool marked;                    /* the file itself gave the layout */
    bool sets_length;               /* it is the largest of a foreign file, and has chunks */
    const char *why_whole;          /* if it shares the first axis and still has no chunks */
    const struct choice *spans;     /* of a ragged dataset */
};

struct choices {
    struct choice *items;
    size_t count, capacity;
};

/* Adds a choice for each dataset, in the order of the listing. Free them whatever it returns. */
int layout_choose(const struct adoption_input *input, struct choices *choices, struct error *err);
void choices_free(struct choices *choices);
/* NULL if there is none. */
const struct choice *choices_find(const struct choices *choices, const char *path);

#endif
