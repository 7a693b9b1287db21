/* Gives each missing chunk to one producer.
 *
 * Only the store knows what is missing, so claims are answered from a *survey*, a `chunks` request.
 * It shows the store as of its submission. So it may answer only the claims that came before it,
 * and a chunk released since then, which may have been committed too, waits for the next. */
#include "daemon/server/state.h"

#define WAITING_LIMIT 4096

static void refuse_stale(struct connection *connection, uint64_t id)
{
    struct error err = {0};
    error_format(&err, ERROR_STALE,
                 "%s was rolled back or started afresh after this client opened it. Open it again",
                 connection->server->entry->store);
    connection_reject(connection, id, &err);
}

void claims_request(struct connection *connection, uint64_t id)
{
    struct claims *claims = &connection->server->claims;
    struct error err = {0};
    if (connection->epoch < connection->server->epoch) {
        refuse_stale(connection, id);
    } else if (connection->waiting_claims >= WAITING_LIMIT) {
        error_format(&err, ERROR_LIMIT, "a connection may have %d claims waiting", WAITING_LIMIT);
        connection_reject(connection, id, &err);
    } else {
        vec_push(&claims->waiting, (struct claim){connection, id});
        connection->waiting_claims++;
        claims->outdated = true;
    }
}

/* Replaces what a connection holds with part of it, which it takes over. */
static void keep_only(struct connection *connection, struct ranges kept)
{
    struct claims *claims = &connection->server->claims;
    vec_free(&connection->claims);
    connection->claims = kept;
    if (kept.count > 0)
        return;
    vec_free(&connection->claims);
    for (size_t i = claims->holders.count; i-- > 0;)
        if (claims->holders.items[i] == connection) {
            vec_erase(&claims->holders, i, 1);
            return;
        }
}

void claims_release(struct connection *connection, struct range chunks)
{
    struct claims *claims = &connection->server->claims;
    if (!ranges_touch(&connection->claims, chunks))
        return;
    struct ranges released = ranges_intersect(&connection->claims, &(struct ranges){&chunks, 1, 1});
    ranges_add_all(&claims->released, &released);
    vec_free(&released);
    struct ranges kept = ranges_copy(&connection->claims);
    ranges_remove(&kept, chunks);
    keep_only(connection, kept);
    claims->outdated = true;
}

/* Forgets the claims that were answered or given up, which have no connection. */
static void sweep(struct claims *claims)
{
    size_t kept = 0;
    size_t covered = 0;
    for (size_t i = 0; i < claims->waiting.count; i++)
        if (claims->waiting.items[i].connection != NULL) {
            claims->waiting.items[kept++] = claims->waiting.items[i];
            covered += i < claims->covered;
        }
    claims->waiting.count = kept;
    claims->covered = covered;
}

static struct connection *settle(struct claim *claim)
{
    struct connection *connection = claim->connection;
    connection->waiting_claims--;
    claim->connection = NULL;
    return connection;
}

void claims_abandon(struct connection *connection)
{
    struct claims *claims = &connection->server->claims;
    claims_release(connection, (struct range){0, UINT64_MAX});
    if (connection->waiting_claims == 0)
        return;
    vec_foreach (claim, &claims->waiting)
        if (claim->connection == connection)
            settle(claim);
    sweep(claims);
}

void claims_set_epoch(struct server *server, uint64_t epoch)
{
    struct claims *claims = &server->claims;
    if (epoch <= server->epoch)
        return;
    server->epoch = epoch;
    while (claims->holders.count > 0)
        keep_only(claims->holders.items[claims->holders.count - 1], (struct ranges){0});
    vec_foreach (claim, &claims->waiting)
        if (claim->connection->epoch < epoch)
            refuse_stale(settle(claim), claim->id);
    sweep(claims);
    claims->covered = 0;
    claims->outdated = true;
}

/* Ends the claims on chunks that are complete, and leaves in `missing` only what is free. */
static void subtract_held(struct claims *claims, struct ranges *missing)
{
    for (size_t i = claims->holders.count; i-- > 0;) {
        struct connection *holder = claims->holders.items[i];
        keep_only(holder, ranges_intersect(&holder->claims, missing));
        vec_foreach (range, &holder->claims)
            ranges_remove(missing, *range);
    }
    vec_foreach (range, &claims->released)
        ranges_remove(missing, *range);
}

static void grant(struct claims *claims, struct claim *claim, struct ranges *unclaimed)
{
    struct range chunk = {unclaimed->items[0].start, unclaimed->items[0].start + 1};
    struct connection *connection = settle(claim);
    ranges_remove(unclaimed, chunk);
    if (connection->claims.count == 0)
        vec_push(&claims->holders, connection);
    ranges_add(&connection->claims, chunk);
    if (connection->intake.wait == WAIT_NONE) /* it had no reason to speak until now */
        connection->heard = clock_now();
    connection_reply(connection, claim->id, json_pack("{sI}", "chunk", (json_int_t)chunk.start));
}

/* Whether waiting could still bring a chunk, or let a holder finish. */
static bool worth_waiting(const struct claims *claims)
{
    if (claims->released.count > 0 || claims->covered < claims->waiting.count)
        return true;
    vec_foreach (holder, &claims->holders)
        if ((*holder)->waiting_claims == 0)
            return true;
    return false;
}

static void share_out(struct claims *claims, const json_t *survey)
{
    struct ranges unclaimed = {0};
    ranges_from_json(json_object_get(survey, "missing"), &unclaimed);
    subtract_held(claims, &unclaimed);
    for (size_t i = 0; i < claims->covered && unclaimed.count > 0; i++)
        grant(claims, &claims->waiting.items[i], &unclaimed);
    vec_free(&unclaimed);
    sweep(claims);
    if (worth_waiting(claims))
        return;
    vec_foreach (claim, &claims->waiting)
        connection_reply(settle(claim), claim->id, json_pack("{sn}", "chunk"));
}

static void on_survey(struct task *task)
{
    struct claims *claims = &task->server->claims;
    struct error *err = &task->request.error;
    claims->surveying = false;
    if (err->code == ERROR_NONE && !json_is_integer(json_object_get(task->request.reply, "total")))
        error_format(err, ERROR_UNSUPPORTED,
                     "%s: chunks cannot be claimed while their total is unknown. Give it to open",
                     task->server->entry->store);
    if (err->code == ERROR_NONE)
        share_out(claims, task->request.reply);
    else
        for (size_t i = 0; i < claims->covered; i++)
            connection_reply(settle(&claims->waiting.items[i]), claims->waiting.items[i].id,
                             error_to_json(err));
    sweep(claims);
}

void claims_advance(struct server *server)
{
    struct claims *claims = &server->claims;
    if (!claims->outdated || claims->surveying ||
        (claims->waiting.count == 0 && claims->holders.count == 0))
        return;
    claims->outdated = false;
    claims->surveying = true;
    claims->covered = claims->waiting.count;
    claims->released.count = 0;
    task_submit(task_query(server, NULL, "chunks", on_survey));
}
