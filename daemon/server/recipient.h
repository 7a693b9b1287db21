/* Whoever takes a greeted connection's frames from its intake: a client of a store, or of a folder.
 * Each call gets `self`. */
#ifndef SERVER_RECIPIENT_H
#define SERVER_RECIPIENT_H

#include "daemon/server/connection.h"
#include "proto/frame.h"

struct recipient_calls {
    /* Says why the connection must not be read for now, if so. */
    enum pause (*advance)(void *self);
    /* Whether it can take this frame now. */
    bool (*has_room)(void *self, const struct frame *frame);
    /* Takes over a message that has an "op", and about `memory` bytes beyond those of its text. */
    void (*take_message)(void *self, const struct frame *frame, json_t *message, size_t memory);
    /* Takes a frame of any other kind, up to its payload. An error ends the connection. */
    int (*take_frame)(void *self, const struct frame *frame, const char *body, struct error *err);
    /* Says where the next bytes of that payload go, or is false if there is no room for them. */
    bool (*window)(void *self, void **bytes, size_t *size);
    void (*received)(void *self, size_t size, size_t window);
    /* Whether the loss of the connection would discard something that it has sent. */
    bool (*is_midway)(void *self);
    /* May be NULL. */
    void (*count_back_pressure)(void *self, double seconds);
    /* Is called several times a second, with --peer-timeout. */
    void (*check_time)(void *self, double timeout);
    /* As the connection ends, and as it closes. Only the second follows the first. */
    void (*end)(void *self);
    void (*free)(void *self);
};

struct recipient {
    const struct recipient_calls *calls; /* NULL for nobody */
    void *self;
};

#endif
