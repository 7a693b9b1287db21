/* A client's requests for the files that its own libhdf5 writes, as calls on the journal engine:
 * see "Files that h5py writes" in docs/protocol.md.
 *
 * A session has at most one file open. A request that fails once it is open ends the session, and
 * the file is closed at its last commit before anybody hears of the error. Any thread may use a
 * session, but only one at a time, and its calls wait for the disk. */
#ifndef API_FILE_SESSION_H
#define API_FILE_SESSION_H

#include "daemon/api/names.h"
#include "proto/frame.h"

struct file_request {
    /* A message, or else the writes of a frame. Their bytes are the payload. */
    json_t *message;
    struct writes writes;
    const char *bytes;
    uint64_t hash;
    const char *path; /* for a file_open: what names_resolve has made of its name */

    /* The result of a message, or an error. */
    json_t *reply;
    struct buffer payload;
    struct error error;
    bool ended_session; /* with that error */
};

void file_request_clear(struct file_request *request);

struct file_status {
    bool open;
    uint64_t commits;    /* since the open */
    double commit_time;  /* of the last of them, or of the open, by io->now */
    double publish_time; /* by which file_session_publish is due, or INFINITY */
};

/* The blocks that the files of all sessions hold in memory. Past the limit, each keeps only a few.
 */
struct page_budget {
    uint64_t limit;
    _Atomic uint64_t used;
};

/* Both arguments must outlive the session. Its file must be closed before it is freed. */
struct file_session *file_session_new(const struct root *root, struct page_budget *budget);
void file_session_free(struct file_session *session);
struct file_status file_session_status(const struct file_session *session);
/* The open file's `path`, `readonly` and `length`, or NULL. The caller releases it. */
json_t *file_session_describe(const struct file_session *session);

/* Fills in the result. Once the session has failed, it does nothing. */
void file_session_serve(struct file_session *session, struct file_request *request);
/* J3: shows the commits that the file does not show yet. */
int file_session_publish(struct file_session *session, struct error *err);
/* Closes the file, if one is open, at its last commit. */
int file_session_close(struct file_session *session, struct error *err);

#endif
