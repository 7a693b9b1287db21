/* A census asks every open store for a report, for a list of the files or for their metrics.
 *
 * It does not wait long, so a disk that hangs hides nothing but the news of its own files. Those
 * keep their last report, and count as *stalled*. */
#ifndef SERVER_CENSUS_H
#define SERVER_CENSUS_H

#include "daemon/server/folder.h"

/* It must stay where it is until it is done. */
struct census {
    void (*done)(struct census *census);
    struct folder *folder;
    double began;
    struct link link;
};

void census_begin(struct census *census, struct folder *folder,
                  void (*done)(struct census *census));
/* The loop calls it on each turn. */
void censuses_advance(struct folder *folder);

/* These two are for `done`. The second gives the reply to `file_list`: for all the files, or only
 * for the one at `path`. */
bool census_finds_stalled(const struct census *census, const struct served *served);
json_t *census_list(const struct census *census, const char *path);

#endif
