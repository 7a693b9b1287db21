#include "daemon/server/quota.h"

#define REQUEST_LIMIT 4096
/* Nothing tells how long the reply to a message will be, so few are under way at once. */
#define MESSAGE_LIMIT 16
#define REPLY_LIMIT (2 * READ_LIMIT)

struct quota {
    struct connection *connection;
    struct budget *budget;
    size_t requests, messages, promised;
};

struct quota *quota_new(struct connection *connection)
{
    struct quota quota = {.connection = connection, .budget = connection_budget(connection)};
    return memory_copy(&quota, sizeof quota);
}

/* When the daemon as a whole is short of room, a client that holds none still gets a small request
 * through, so that no client can lock the others out. */
bool quota_allows(const struct quota *quota, const struct frame *frame)
{
    size_t owed = connection_unsent(quota->connection) + quota->promised;
    if (quota->requests >= REQUEST_LIMIT || owed > REPLY_LIMIT ||
        (frame->kind == FRAME_MESSAGE && quota->messages >= MESSAGE_LIMIT))
        return false;
    return (frame->body_size <= SMALL_BODY || !budget_is_full(quota->budget, ACCOUNT_BODIES)) &&
           (quota->requests == 0 || !budget_is_full(quota->budget, ACCOUNT_BACKLOG)) &&
           (owed + quota->messages == 0 || !budget_is_full(quota->budget, ACCOUNT_REPLIES));
}

void quota_charge(struct quota *quota, const struct cost *cost)
{
    assert(quota->requests < REQUEST_LIMIT);
    budget_take(quota->budget, cost->account, cost->bytes);
    budget_take(quota->budget, ACCOUNT_REPLIES, cost->promised);
    quota->requests++;
    quota->messages += cost->message;
    quota->promised += cost->promised;
    connection_hold(quota->connection);
}

void quota_refund(struct quota *quota, const struct cost *cost)
{
    assert(quota->requests > 0);
    budget_release(quota->budget, cost->account, cost->bytes);
    budget_release(quota->budget, ACCOUNT_REPLIES, cost->promised);
    quota->requests--;
    quota->messages -= cost->message;
    quota->promised -= cost->promised;
    connection_release(quota->connection);
}
