/* Runs a job in a process of its own, since a damaged file can make libhdf5 crash or spin.
 *
 * The child is this program, started afresh with a hidden first argument that names the job. It
 * shares no memory with its parent, so any thread may start one while other threads hold locks. It
 * gets its arguments as text, and anything larger as messages. Both ends are the same build, even
 * if the program's file has been replaced, so a message may be a struct without pointers.
 *
 * A child runs until its job returns, it dies, or it is silent for too long. The parent then kills
 * it and collects it. It also dies with the thread that started it. */
#ifndef ADOPT_CHILD_H
#define ADOPT_CHILD_H

#include "base/error.h"
#include "base/memory.h"

#include <stdbool.h>

#define CHILD_TIMEOUT 20.0

/* One end of the connection between the two processes. It is for one thread. */
struct child;

struct child_job {
    const char *name;
    /* Runs in the child, whose exit releases what it holds. `arguments` ends with NULL. */
    int (*work)(char **arguments, struct child *parent, struct error *err);
    double timeout; /* seconds without a message or progress */
};

/* A program that starts children calls this first, with a list of their jobs that ends with NULL.
 * In a child it does the job and exits. */
void child_main(int argc, char **argv, const struct child_job *const *jobs);

/* `file`, unless it is -1, becomes the child's standard input. Fails with ERROR_UNAVAILABLE. */
int child_start(const struct child_job *job, const char *const *arguments, int file,
                struct child **child, struct error *err);
/* Ends the child and frees it. If child_receive has given NULL, this fails with the job's own
 * error, or with ERROR_CORRUPT for a crash or a hang. */
int child_finish(struct child *child, struct error *err);

/* For both ends, of which only one may be sending at a time. A message to an end that is gone is
 * dropped. child_receive gives the next message, which lasts until the next call, or NULL when no
 * more will come. What was sent before a crash is still received. */
void child_send(struct child *end, const void *bytes, size_t size);
void child_send_json(struct child *end, const json_t *json);
const struct buffer *child_receive(struct child *end);

/* For a job to call while it advances. It is cheap, and does nothing outside a child. */
void child_progress(void);

#endif
