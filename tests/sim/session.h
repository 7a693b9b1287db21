/* A producer's life with one store: it sends, collects answers, and after any crash or failure
 * starts the store again and resends. Every I/O call on the way is a chance to examine crashes. */
#ifndef SIM_SESSION_H
#define SIM_SESSION_H

#include "tests/sim/examiner.h"
#include "tests/sim/producer.h"

struct sent {
    struct request request;
    size_t step;
};

struct session {
    struct plan plan;
    struct history history;
    struct examiner examiner;
    struct producer producer; /* its store is NULL while none runs */
    struct disk *disk;
    uint64_t dice;
    VEC(struct sent *) outstanding;
    json_t *descriptions; /* for each step, the datasets that the producer knew when it sent it */
    size_t repeatable;    /* steps from here on may be sent again */
    unsigned processes;   /* how often the store was started */
    bool stepping;
    bool answer_was_open;
    bool builder_stalls; /* so that commits stay unpublished */
    /* The manifest's hash once another program has appended to it, until the process ends. */
    uint64_t foreign_manifest;

    unsigned examine_one_in; /* of the I/O calls; 0 for none */
    unsigned crash_in;       /* calls until the running store itself crashes; 0 for never */
    struct disk *crashed;    /* what that left */
};

struct session *session_new(uint64_t seed);
/* The store must be stopped or crashed. */
void session_free(struct session *session);

void session_start(struct session *session);
/* Both need every answer to have come. session_kill leaves no store running, either. */
void session_stop(struct session *session);
void session_kill(struct session *session);

void session_send(struct session *session, struct op op);
/* Lets one worker, or the clock, go on. False if nothing had work. */
bool session_step(struct session *session);
/* Steps until at most `open` operations lack an answer. */
void session_wait(struct session *session, size_t open);
/* I5: sends the last few changes again, as after a lost connection. Each must get its first result,
 * even if it is still open. */
void session_repeat(struct session *session);
/* Something else appends to the manifest of the running store, which must never write it again. */
void session_append_to_manifest(struct session *session);
/* Mends the disk, and lets the store finish what the trouble began. Nothing may be open. */
void session_end_trouble(struct session *session);

#endif
