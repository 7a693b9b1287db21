/* The memory that all connections of the process may take together, beside the store's buffers.
 *
 * Taking never fails. Whoever would add to an account first asks whether it is full, and waits if
 * so. An account can therefore pass its limit by one item, and no item is too large to get in. */
#ifndef SERVER_BUDGET_H
#define SERVER_BUDGET_H

#include <stdbool.h>
#include <stdint.h>

enum account {
    ACCOUNT_BODIES,  /* bytes of large requests */
    ACCOUNT_BACKLOG, /* bytes of small requests */
    ACCOUNT_REPLIES, /* bytes of replies that are unsent or promised */
    ACCOUNT_CARRIED, /* bytes that were read ahead; when it is full, connections stop doing that */
    ACCOUNT_UPLOADS, /* open uploads; when it is full, a connection may have only a few */
    ACCOUNT_COUNT,
};

/* A request whose body is above this many bytes is large. */
#define SMALL_BODY (8 * KIB)
#define ALL_UPLOADS_LIMIT 16384

/* `memory` is the option --memory. Release it with free(). */
struct budget *budget_new(uint64_t memory);
uint64_t budget_limit(const struct budget *budget, enum account account);
uint64_t budget_left(const struct budget *budget, enum account account);
bool budget_is_full(const struct budget *budget, enum account account);
void budget_take(struct budget *budget, enum account account, uint64_t amount);
/* Also notes room, if the account is one that connections wait for. */
void budget_release(struct budget *budget, enum account account, uint64_t amount);

/* Notes that something has come free, here or in the store, so that a paused connection might go
 * on. The count of these notes tells the connections when to try again. */
void budget_note_room(struct budget *budget);
uint64_t budget_room_notes(const struct budget *budget);

#endif
