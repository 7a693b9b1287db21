/* What users write in rows that are not finished: how --done knows them, and how they go on reading
 * the same once an option has hidden those rows. */
#ifndef ADOPT_PLACEHOLDERS_H
#define ADOPT_PLACEHOLDERS_H

#include "daemon/adopt/input.h"
#include "daemon/adopt/member.h"

/* Whether a dataset has one flag or number in each row, as that of --done must. */
bool placeholders_can_tell(const struct schema *schema);
/* Adds to `rows` those of `stored` that such a dataset calls finished. */
int placeholders_finished_rows(const struct adoption_input *input, struct member *done,
                               const struct ranges *stored, struct ranges *rows, struct error *err);

/* In the next two, `counted` are the chunks that count. Each reads a sample. */

/* Whether some other stored chunks look as if the writer never got to them. */
bool placeholders_look_unwritten(struct member *member, const struct ranges *counted,
                                 const struct ranges *others);
/* If most missing chunks hold one placeholder, this makes it the fill value. */
int placeholders_keep(const struct adoption_input *input, struct member *member,
                      const struct ranges *counted, struct error *err);
/* Whether a dataset of one axis has a chunk whose bits are all set, which is -1 or NaN. */
bool placeholders_has_sentinel(struct member *member, uint64_t chunk);

#endif
