/* Counters for each producer of a file, by the name that its greeting gave. */
#ifndef SERVER_PRODUCERS_H
#define SERVER_PRODUCERS_H

#include <jansson.h>
#include <stdint.h>

struct producer_counts {
    uint64_t bytes, commits, rejections;
    double commit_seconds, back_pressure_seconds;
};

struct producers *producers_new(void);
void producers_free(struct producers *producers);
/* Adds `producers` to the store's reply to `stats`, and applies the globs of `request`, which may
 * be NULL. */
void producers_complete_stats(const struct producers *producers, json_t *stats,
                              const json_t *request);

/* Counts a connection under this name. The result lasts until producer_leave. */
struct producer *producers_join(struct producers *producers, const char *name);
/* Both take NULL too, which stands for an observer. */
void producer_count(struct producer *producer, struct producer_counts more);
void producer_leave(struct producer *producer);

#endif
