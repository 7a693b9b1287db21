/* The one table of the protocol's requests. docs/protocol.md gives their arguments and replies. */
#ifndef PROTO_OPERATIONS_H
#define PROTO_OPERATIONS_H

#include <jansson.h>
#include <stdbool.h>

enum operation_trait {
    /* It may change the store, so it runs once for its serial (I5). */
    TRAIT_CHANGES = 1,
    /* Its reply waits until the file shows every earlier commit. */
    TRAIT_PUBLISHES = 2,
    /* Its reply is the status, to which the server adds its pid. */
    TRAIT_STATUS = 4,
    /* It may start a new epoch, so the client's later requests wait for its reply. So does an
     * `open` with `overwrite`. */
    TRAIT_NEW_EPOCH = 8,
    /* It may bring types, in `dataset`, `datasets` or `attrs`, that have to be tried out first. */
    TRAIT_NEW_TYPES = 16,
    /* It concerns the file that a client of a folder has open, and not a store. */
    TRAIT_FILE = 32,
};

/* X(enumerator, "op" on the wire, traits) */
#define OPERATION_TABLE(X)                                                                         \
    X(OPERATION_HELLO, "hello", 0)                                                                 \
    X(OPERATION_AUTH, "auth", 0)                                                                   \
    X(OPERATION_OPEN, "open", TRAIT_CHANGES)                                                       \
    X(OPERATION_DEFINE, "define", TRAIT_CHANGES | TRAIT_NEW_TYPES)                                 \
    X(OPERATION_DESCRIBE, "describe", 0)                                                           \
    X(OPERATION_PLAN, "plan", 0)                                                                   \
    X(OPERATION_WHOLE, "whole", TRAIT_CHANGES | TRAIT_NEW_TYPES)                                   \
    X(OPERATION_DELETE, "delete", TRAIT_CHANGES)                                                   \
    X(OPERATION_ATTRS, "attrs", 0)                                                                 \
    X(OPERATION_SET_ATTRS, "set_attrs", TRAIT_CHANGES | TRAIT_NEW_TYPES)                           \
    X(OPERATION_CHUNKS, "chunks", 0)                                                               \
    X(OPERATION_DROP, "drop", TRAIT_CHANGES)                                                       \
    X(OPERATION_LOCATE, "locate", 0)                                                               \
    X(OPERATION_READ, "read", 0)                                                                   \
    X(OPERATION_VERIFY, "verify", 0)                                                               \
    X(OPERATION_STATUS, "status", TRAIT_STATUS)                                                    \
    X(OPERATION_FLUSH, "flush", TRAIT_PUBLISHES | TRAIT_STATUS)                                    \
    X(OPERATION_FINISH, "finish", TRAIT_CHANGES | TRAIT_PUBLISHES | TRAIT_STATUS)                  \
    X(OPERATION_RESIZE, "resize", TRAIT_CHANGES | TRAIT_PUBLISHES | TRAIT_STATUS)                  \
    X(OPERATION_ROLLBACK, "rollback",                                                              \
      TRAIT_CHANGES | TRAIT_PUBLISHES | TRAIT_STATUS | TRAIT_NEW_EPOCH)                            \
    X(OPERATION_UNDO, "undo", TRAIT_CHANGES | TRAIT_PUBLISHES | TRAIT_STATUS | TRAIT_NEW_EPOCH)    \
    X(OPERATION_TRIM, "trim", TRAIT_CHANGES | TRAIT_PUBLISHES | TRAIT_STATUS)                      \
    X(OPERATION_DISCARD, "discard", 0)                                                             \
    X(OPERATION_CLAIM, "claim", 0)                                                                 \
    X(OPERATION_RELEASE, "release", 0)                                                             \
    X(OPERATION_STATS, "stats", 0)                                                                 \
    X(OPERATION_PING, "ping", 0)                                                                   \
    X(OPERATION_BYE, "bye", TRAIT_PUBLISHES)                                                       \
    X(OPERATION_STOP, "stop", 0)                                                                   \
    X(OPERATION_FILE_OPEN, "file_open", TRAIT_FILE)                                                \
    X(OPERATION_FILE_READ, "file_read", TRAIT_FILE)                                                \
    X(OPERATION_FILE_COMMIT, "file_commit", TRAIT_FILE)                                            \
    X(OPERATION_FILE_CLOSE, "file_close", TRAIT_FILE)                                              \
    X(OPERATION_FILE_LIST, "file_list", 0)

enum operation {
    OPERATION_UNKNOWN,
    OPERATION_COMMIT, /* a frame of its own kind, and not a message */
#define X(operation, name, traits) operation,
    OPERATION_TABLE(X)
#undef X
    OPERATION_COUNT
};

/* What a message asks for. NULL stands for a commit. */
enum operation operation_of(const json_t *message);
/* Its "op". NULL for a commit, and for an unknown operation. */
const char *operation_name(enum operation operation);
bool operation_has(enum operation operation, enum operation_trait trait);

#endif
