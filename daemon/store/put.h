/* The commits that store arrays. All their parts are checked before any is stored, so one that
 * fails has changed nothing, unless the store has failed. Commit thread only. */
#ifndef STORE_PUT_H
#define STORE_PUT_H

#include "daemon/store/upload.h"

/* Stores one chunk in the datasets of `commit`, whose parts it sorts. Its `chunk` is not read. */
int put_chunk(struct committer *committer, struct commit *commit, uint64_t chunk,
              struct upload *upload, struct error *err);
/* Makes one commit of `records`, which define the whole array `planned`, and of its tiles. */
int put_whole(struct committer *committer, const struct records *records, struct dataset *planned,
              struct upload *upload, struct error *err);

#endif
