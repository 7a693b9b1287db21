#include "daemon/server/claims.h"

#include "base/list.h"

#define WAITING_LIMIT 4096

struct claim {
    struct claimant *claimant; /* NULL once it is answered or given up */
    uint64_t id;
};

struct claims {
    const char *path;
    VEC(struct claim) waiting;
    struct link holders;    /* the claimants that hold a chunk */
    bool outdated;          /* a lookup could tell something new */
    bool looking_up;        /* one is under way, */
    size_t covered;         /* for this many of the waiting claims */
    struct ranges released; /* since it began */
};

struct claimant {
    struct claims *claims;
    struct connection *connection;
    const uint64_t *epoch;
    struct ranges held;
    struct link holding;
    size_t waiting;
};

struct claims *claims_new(const char *path)
{
    struct claims *claims = memory_zeroed(sizeof *claims);
    claims->path = path;
    list_init(&claims->holders);
    return claims;
}

void claims_free(struct claims *claims)
{
    assert(list_empty(&claims->holders) && !claims->looking_up);
    vec_free(&claims->waiting);
    vec_free(&claims->released);
    free(claims);
}

void claims_outdate(struct claims *claims)
{
    claims->outdated = true;
}

struct claimant *claimant_new(struct claims *claims, struct connection *connection,
                              const uint64_t *epoch)
{
    struct claimant *claimant = memory_zeroed(sizeof *claimant);
    *claimant = (struct claimant){.claims = claims, .connection = connection, .epoch = epoch};
    list_init(&claimant->holding);
    return claimant;
}

static void refuse_stale(const struct claimant *claimant, uint64_t id)
{
    struct error err = {0};
    error_format(&err, ERROR_STALE,
                 "%s was rolled back or started afresh after this client opened it. Open it again",
                 claimant->claims->path);
    connection_reject(claimant->connection, id, &err);
}

void claimant_claim(struct claimant *claimant, uint64_t id, uint64_t epoch)
{
    assert(loop_is_this_thread());
    struct error err = {0};
    if (*claimant->epoch < epoch) {
        refuse_stale(claimant, id);
    } else if (claimant->waiting >= WAITING_LIMIT) {
        error_format(&err, ERROR_LIMIT, "a connection may have %d claims waiting", WAITING_LIMIT);
        connection_reject(claimant->connection, id, &err);
    } else {
        vec_push(&claimant->claims->waiting, (struct claim){claimant, id});
        claimant->waiting++;
        claimant->claims->outdated = true;
    }
}

/* Replaces what a claimant holds with part of it, which it takes over. */
static void keep_only(struct claimant *claimant, struct ranges kept)
{
    vec_free(&claimant->held);
    claimant->held = kept;
    if (kept.count > 0)
        return;
    vec_free(&claimant->held);
    list_leave(&claimant->holding);
}

bool claimant_release(struct claimant *claimant, struct range chunks)
{
    if (!ranges_touch(&claimant->held, chunks))
        return false;
    struct ranges released = ranges_intersect(&claimant->held, &(struct ranges){&chunks, 1, 1});
    ranges_add_all(&claimant->claims->released, &released);
    vec_free(&released);
    struct ranges kept = ranges_copy(&claimant->held);
    ranges_remove(&kept, chunks);
    keep_only(claimant, kept);
    claimant->claims->outdated = true;
    return true;
}

/* Marks a claim for the next sweep, and returns whose it was. */
static struct claimant *withdraw(struct claim *claim)
{
    struct claimant *claimant = claim->claimant;
    assert(claimant->waiting > 0);
    claimant->waiting--;
    claim->claimant = NULL;
    return claimant;
}

static void answer(struct claim *claim, json_t *reply)
{
    connection_reply(withdraw(claim)->connection, claim->id, reply);
}

/* Forgets the claims that were withdrawn. */
static void sweep(struct claims *claims)
{
    size_t kept = 0;
    size_t covered = 0;
    for (size_t i = 0; i < claims->waiting.count; i++)
        if (claims->waiting.items[i].claimant != NULL) {
            claims->waiting.items[kept++] = claims->waiting.items[i];
            covered += i < claims->covered;
        }
    claims->waiting.count = kept;
    claims->covered = covered;
}

void claimant_free(struct claimant *claimant)
{
    claimant_release(claimant, (struct range){0, UINT64_MAX});
    if (claimant->waiting > 0) {
        vec_foreach (claim, &claimant->claims->waiting)
            if (claim->claimant == claimant)
                withdraw(claim);
        sweep(claimant->claims);
    }
    assert(claimant->waiting == 0 && list_empty(&claimant->holding));
    free(claimant);
}

void claims_void(struct claims *claims, uint64_t epoch)
{
    while (!list_empty(&claims->holders))
        keep_only(MEMBER_OF(claims->holders.next, struct claimant, holding), (struct ranges){0});
    vec_foreach (claim, &claims->waiting)
        if (*claim->claimant->epoch < epoch)
            refuse_stale(withdraw(claim), claim->id);
    sweep(claims);
    claims->covered = 0;
    claims->outdated = true;
}

/* Ends the claims on chunks that are complete, and leaves in `missing` only what is free. */
static void subtract_held(struct claims *claims, struct ranges *missing)
{
    for (struct link *link = claims->holders.next; link != &claims->holders;) {
        struct claimant *holder = MEMBER_OF(link, struct claimant, holding);
        link = link->next; /* the holder may leave the list */
        keep_only(holder, ranges_intersect(&holder->held, missing));
        vec_foreach (range, &holder->held)
            ranges_remove(missing, *range);
    }
    vec_foreach (range, &claims->released)
        ranges_remove(missing, *range);
}

static void grant(struct claims *claims, struct claim *claim, struct ranges *unclaimed)
{
    struct range chunk = {unclaimed->items[0].start, unclaimed->items[0].start + 1};
    struct claimant *claimant = claim->claimant;
    ranges_remove(unclaimed, chunk);
    ranges_add(&claimant->held, chunk);
    list_append(&claims->holders, &claimant->holding);
    connection_renew_silence(claimant->connection); /* it had no reason to speak until now */
    answer(claim, json_pack("{sI}", "chunk", (json_int_t)chunk.start));
}

/* Whether waiting could still bring a chunk, or let a holder finish. */
static bool worth_waiting(const struct claims *claims)
{
    for (struct link *link = claims->holders.next; link != &claims->holders; link = link->next)
        if (MEMBER_OF(link, struct claimant, holding)->waiting == 0)
            return true;
    return claims->released.count > 0 || claims->covered < claims->waiting.count;
}

static void share_out(struct claims *claims, const struct ranges *missing)
{
    struct ranges unclaimed = ranges_copy(missing);
    subtract_held(claims, &unclaimed);
    for (size_t i = 0; i < claims->covered && unclaimed.count > 0; i++)
        grant(claims, &claims->waiting.items[i], &unclaimed);
    vec_free(&unclaimed);
    sweep(claims);
    if (worth_waiting(claims))
        return;
    vec_foreach (claim, &claims->waiting)
        answer(claim, json_pack("{sn}", "chunk"));
}

bool claims_begin_lookup(struct claims *claims)
{
    if (!claims->outdated || claims->looking_up ||
        (claims->waiting.count == 0 && list_empty(&claims->holders)))
        return false;
    claims->outdated = false;
    claims->looking_up = true;
    claims->covered = claims->waiting.count;
    claims->released.count = 0;
    return true;
}

void claims_end_lookup(struct claims *claims, const json_t *lookup, const struct ranges *missing,
                       struct error *err)
{
    assert(loop_is_this_thread() && claims->looking_up && claims->covered <= claims->waiting.count);
    claims->looking_up = false;
    if (err->code == ERROR_NONE && !json_is_integer(json_object_get(lookup, "total")))
        error_format(err, ERROR_UNSUPPORTED,
                     "%s: chunks cannot be claimed while their total is unknown. Give it to open",
                     claims->path);
    if (err->code == ERROR_NONE)
        share_out(claims, missing);
    else
        for (size_t i = 0; i < claims->covered; i++)
            answer(&claims->waiting.items[i], error_to_json(err));
    sweep(claims);
}
