#include "daemon/server/claims.h"

#include "daemon/catalog/schema.h"

#define WAITING_LIMIT 4096 /* claims of a connection */
#define PASS_LIMIT 64      /* of a store, at one time */
#define NAMES_LIMIT 1024   /* of a claim */

struct claimant {
    struct claims *claims;
    struct connection *connection;
    const uint64_t *epoch;
    size_t holdings, waiting; /* in all passes */
};

struct claim {
    struct claimant *claimant; /* NULL once it is answered or given up */
    uint64_t id;
};

struct holding {
    struct claimant *claimant;
    struct ranges chunks; /* empty only until the next sweep */
};

struct pass {
    struct claims *claims;
    json_t *names; /* as the keys of an object, whose order does not count */
    VEC(struct claim) waiting;
    VEC(struct holding) holdings;
    bool outdated;          /* a lookup could tell something new */
    bool looking_up;        /* one is under way, */
    size_t covered;         /* for this many of the waiting claims */
    struct ranges released; /* since it began */
};

struct claims {
    const char *path;
    VEC(struct pass *) passes;
};

/* Passes */

static bool is_in_use(const struct pass *pass)
{
    return pass->looking_up || pass->waiting.count > 0 || pass->holdings.count > 0;
}

static void forget_unused_passes(struct claims *claims)
{
    size_t kept = 0;
    vec_foreach (each, &claims->passes) {
        struct pass *pass = *each;
        if (is_in_use(pass)) {
            claims->passes.items[kept++] = pass;
            continue;
        }
        json_decref(pass->names);
        vec_free(&pass->waiting);
        vec_free(&pass->holdings);
        vec_free(&pass->released);
        free(pass);
    }
    claims->passes.count = kept;
}

/* Gives the names as a pass has them. */
static int parse_names(const json_t *list, json_t **names, struct error *err)
{
    if (list != NULL && !json_is_null(list) && !json_is_array(list))
        return error_set(err, ERROR_USAGE, "'names' must be a list of datasets");
    if (json_array_size(list) > NAMES_LIMIT)
        return error_set(err, ERROR_LIMIT, "a claim may name %d datasets", NAMES_LIMIT);
    *names = json_object();
    for (size_t i = 0; i < json_array_size(list); i++) {
        char *path = NULL;
        if (schema_normal_path(json_string_value(json_array_get(list, i)), &path, err) != 0) {
            json_decref(*names);
            *names = NULL;
            return -1;
        }
        json_object_set_new(*names, path, json_null());
        free(path);
    }
    return 0;
}

json_t *pass_names(const struct pass *pass)
{
    json_t *list = json_array();
    const char *name;
    json_t *unused;
    json_object_foreach (pass->names, name, unused)
        json_array_append_new(list, json_string(name));
    return list;
}

/* NULL if there is none. */
static struct pass *find_pass(const struct claims *claims, const json_t *names)
{
    vec_foreach (pass, &claims->passes)
        if (json_equal((*pass)->names, names))
            return *pass;
    return NULL;
}

static int join_pass(struct claims *claims, json_t *names, struct pass **pass, struct error *err)
{
    forget_unused_passes(claims);
    *pass = find_pass(claims, names);
    if (*pass != NULL)
        return 0;
    if (claims->passes.count >= PASS_LIMIT)
        return error_set(err, ERROR_LIMIT,
                         "%s: chunks can be claimed for %d sets of datasets at a time. Commit or "
                         "release those of another set first",
                         claims->path, PASS_LIMIT);
    *pass = memory_zeroed(sizeof **pass);
    **pass = (struct pass){.claims = claims, .names = json_incref(names)};
    vec_push(&claims->passes, *pass);
    return 0;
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

/* Forgets the claims that were withdrawn, and the holdings that are empty. */
static void sweep(struct pass *pass)
{
    size_t kept = 0;
    size_t covered = 0;
    for (size_t i = 0; i < pass->waiting.count; i++)
        if (pass->waiting.items[i].claimant != NULL) {
            pass->waiting.items[kept++] = pass->waiting.items[i];
            covered += i < pass->covered;
        }
    pass->waiting.count = kept;
    pass->covered = covered;

    kept = 0;
    vec_foreach (holding, &pass->holdings) {
        if (holding->chunks.count > 0) {
            pass->holdings.items[kept++] = *holding;
        } else {
            holding->claimant->holdings--;
            vec_free(&holding->chunks);
        }
    }
    pass->holdings.count = kept;
}

/* NULL if it holds nothing in this pass. */
static struct holding *holding_of(const struct pass *pass, const struct claimant *claimant)
{
    for (size_t i = 0; claimant->holdings > 0 && i < pass->holdings.count; i++)
        if (pass->holdings.items[i].claimant == claimant)
            return &pass->holdings.items[i];
    return NULL;
}

/* A store's claims */

struct claims *claims_new(const char *path)
{
    struct claims *claims = memory_zeroed(sizeof *claims);
    claims->path = path;
    return claims;
}

void claims_free(struct claims *claims)
{
    forget_unused_passes(claims);
    assert(claims->passes.count == 0);
    vec_free(&claims->passes);
    free(claims);
}

void claims_outdate(struct claims *claims)
{
    vec_foreach (pass, &claims->passes)
        (*pass)->outdated = true;
}

static int refuse_stale(const struct claims *claims, struct error *err)
{
    return error_set(
        err, ERROR_STALE,
        "%s was rolled back or started afresh after this client opened it. Open it again",
        claims->path);
}

void claims_void(struct claims *claims, uint64_t epoch)
{
    vec_foreach (pass, &claims->passes) {
        vec_foreach (holding, &(*pass)->holdings)
            holding->chunks.count = 0;
        vec_foreach (claim, &(*pass)->waiting) {
            if (*claim->claimant->epoch >= epoch)
                continue;
            struct error err = {0};
            refuse_stale(claims, &err);
            connection_reject(withdraw(claim)->connection, claim->id, &err);
        }
        sweep(*pass);
        (*pass)->covered = 0;
    }
    claims_outdate(claims);
}

/* Claimants */

struct claimant *claimant_new(struct claims *claims, struct connection *connection,
                              const uint64_t *epoch)
{
    struct claimant *claimant = memory_zeroed(sizeof *claimant);
    *claimant = (struct claimant){.claims = claims, .connection = connection, .epoch = epoch};
    return claimant;
}

static int check_claimant(const struct claimant *claimant, uint64_t epoch, struct error *err)
{
    if (*claimant->epoch < epoch)
        return refuse_stale(claimant->claims, err);
    if (claimant->waiting >= WAITING_LIMIT)
        return error_set(err, ERROR_LIMIT, "a connection may have %d claims waiting",
                         WAITING_LIMIT);
    return 0;
}

void claimant_claim(struct claimant *claimant, const json_t *list, uint64_t id, uint64_t epoch)
{
    assert(loop_is_this_thread());
    struct error err = {0};
    json_t *names = NULL;
    struct pass *pass = NULL;
    if (check_claimant(claimant, epoch, &err) != 0 || parse_names(list, &names, &err) != 0 ||
        join_pass(claimant->claims, names, &pass, &err) != 0) {
        connection_reject(claimant->connection, id, &err);
    } else {
        vec_push(&pass->waiting, (struct claim){claimant, id});
        claimant->waiting++;
        pass->outdated = true;
    }
    json_decref(names);
}

static void release(struct pass *pass, struct claimant *claimant, struct range chunks)
{
    struct holding *holding = holding_of(pass, claimant);
    if (holding == NULL || !ranges_touch(&holding->chunks, chunks))
        return;
    struct ranges released = ranges_intersect(&holding->chunks, &(struct ranges){&chunks, 1, 1});
    ranges_add_all(&pass->released, &released);
    vec_free(&released);
    ranges_remove(&holding->chunks, chunks);
    sweep(pass);
    pass->outdated = true;
}

void claimant_release(struct claimant *claimant, const json_t *list, uint64_t id, uint64_t chunk)
{
    struct error err = {0};
    json_t *names = NULL;
    if (parse_names(list, &names, &err) != 0) {
        connection_reject(claimant->connection, id, &err);
        return;
    }
    struct pass *pass = find_pass(claimant->claims, names);
    if (pass != NULL)
        release(pass, claimant, (struct range){chunk, chunk + 1});
    json_decref(names);
    connection_reply(claimant->connection, id, json_object());
}

bool claimant_release_all(struct claimant *claimant)
{
    bool held = claimant->holdings > 0;
    vec_foreach (pass, &claimant->claims->passes)
        release(*pass, claimant, (struct range){0, UINT64_MAX});
    return held;
}

void claimant_free(struct claimant *claimant)
{
    claimant_release_all(claimant);
    vec_foreach (pass, &claimant->claims->passes) {
        if (claimant->waiting == 0)
            break;
        vec_foreach (claim, &(*pass)->waiting)
            if (claim->claimant == claimant)
                withdraw(claim);
        sweep(*pass);
    }
    assert(claimant->waiting == 0 && claimant->holdings == 0);
    free(claimant);
}

/* Lookups */

static void answer(struct claim *claim, json_t *reply)
{
    connection_reply(withdraw(claim)->connection, claim->id, reply);
}

/* Ends the claims on chunks that are complete, and leaves in `missing` only what is free. */
static void subtract_held(struct pass *pass, struct ranges *missing)
{
    vec_foreach (holding, &pass->holdings) {
        struct ranges kept = ranges_intersect(&holding->chunks, missing);
        vec_free(&holding->chunks);
        holding->chunks = kept;
        vec_foreach (range, &kept)
            ranges_remove(missing, *range);
    }
    vec_foreach (range, &pass->released)
        ranges_remove(missing, *range);
}

static void grant(struct pass *pass, struct claim *claim, struct ranges *unclaimed)
{
    struct range chunk = {unclaimed->items[0].start, unclaimed->items[0].start + 1};
    struct claimant *claimant = claim->claimant;
    ranges_remove(unclaimed, chunk);
    if (holding_of(pass, claimant) == NULL) {
        vec_push(&pass->holdings, (struct holding){.claimant = claimant});
        claimant->holdings++;
    }
    ranges_add(&holding_of(pass, claimant)->chunks, chunk);
    connection_renew_silence(claimant->connection); /* it had no reason to speak until now */
    answer(claim, json_pack("{sI}", "chunk", (json_int_t)chunk.start));
}

static bool is_waiting(const struct pass *pass, const struct claimant *claimant)
{
    for (size_t i = 0; claimant->waiting > 0 && i < pass->waiting.count; i++)
        if (pass->waiting.items[i].claimant == claimant)
            return true;
    return false;
}

/* Whether waiting could still bring a chunk, or let a holder finish. */
static bool worth_waiting(const struct pass *pass)
{
    vec_foreach (holding, &pass->holdings)
        if (!is_waiting(pass, holding->claimant))
            return true;
    return pass->released.count > 0 || pass->covered < pass->waiting.count;
}

static void share_out(struct pass *pass, const struct ranges *missing)
{
    struct ranges unclaimed = ranges_copy(missing);
    subtract_held(pass, &unclaimed);
    for (size_t i = 0; i < pass->covered && unclaimed.count > 0; i++)
        grant(pass, &pass->waiting.items[i], &unclaimed);
    vec_free(&unclaimed);
    sweep(pass);
    if (worth_waiting(pass))
        return;
    vec_foreach (claim, &pass->waiting)
        answer(claim, json_pack("{sn}", "chunk"));
}

struct pass *claims_begin_lookup(struct claims *claims)
{
    vec_foreach (each, &claims->passes) {
        struct pass *pass = *each;
        if (!pass->outdated || pass->looking_up || !is_in_use(pass))
            continue;
        pass->outdated = false;
        pass->looking_up = true;
        pass->covered = pass->waiting.count;
        pass->released.count = 0;
        return pass;
    }
    return NULL;
}

void claims_end_lookup(struct pass *pass, const json_t *lookup, const struct ranges *missing,
                       struct error *err)
{
    assert(loop_is_this_thread() && pass->looking_up && pass->covered <= pass->waiting.count);
    pass->looking_up = false;
    if (err->code == ERROR_NONE && !json_is_integer(json_object_get(lookup, "total")))
        error_format(err, ERROR_UNSUPPORTED,
                     "%s: chunks cannot be claimed while their total is unknown. Give it to open",
                     pass->claims->path);
    if (err->code == ERROR_NONE)
        share_out(pass, missing);
    else
        for (size_t i = 0; i < pass->covered; i++)
            answer(&pass->waiting.items[i], error_to_json(err));
    sweep(pass);
}
