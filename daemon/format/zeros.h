/* Plain data has no checksum, but space that was never written, or was wiped, reads as zeros. */
#ifndef FORMAT_ZEROS_H
#define FORMAT_ZEROS_H

#include "daemon/format/draft.h"

struct wiped_space {
    struct ranges all;
    struct ranges over_data; /* those runs that reach well into the known data */
};

/* Whether all of `space` holds zeros on the disk. */
bool zeros_fill(struct draft *draft, struct range space);
/* The size of those parts of `space` outside `known` that are not just zeros. */
uint64_t zeros_count_unlisted(struct draft *draft, const struct ranges *known, struct range space);
/* Where the zeros at the start of `space` stop. What cannot be read is not zeros. */
uint64_t zeros_leading_stop(struct draft *draft, struct range space);
/* Where the zeros at the end of `space` start, or ADDRESS_NONE if finding out would take reading
 * more than `limit` bytes. */
uint64_t zeros_trailing_start(struct draft *draft, struct range space, uint64_t limit);
/* The runs of zeros that cover damage, as the draft has noted it. Where zeros have replaced a
 * structure, those around it are no data either. */
struct wiped_space zeros_find_wiped(struct draft *draft, const struct ranges *data);
/* Whether such runs cover more of `space` than its own first or last number explains. */
bool zeros_reach_into(const struct ranges *wiped, struct range space);

#endif
