#include "base/ranges.h"
#include "base/text.h"
#include "client/ctl/output.h"
#include "client/ctl/progress.h"
#include "client/ctl/reply.h"
#include "client/ctl/session.h"

#include <inttypes.h>

/* Enough is asked for ahead that the disk never waits for us, and little enough in one request
 * that the bar moves and other readers get their turn. */
#define REQUESTS_AHEAD 4
#define REQUEST_BYTES (32 * MIB)
#define REQUEST_CHUNKS 65536
#define DROP_ATTEMPTS 8

struct subject {
    const char *name;
    const json_t *status;
    bool whole;
    struct ranges bad;
};

struct probe {
    struct client_request request;
    struct subject *subject; /* NULL while the probe is free */
    uint64_t share;          /* of the progress bar */
};

struct check {
    const struct invocation *call;
    h5writer *client;
    json_t *status;
    VEC(struct subject) subjects;
    struct probe probes[REQUESTS_AHEAD];
    size_t turn;
    struct progress *progress;
    uint64_t done, bytes, summed;
    struct ranges bad; /* chunks of the run, in any dataset */
    struct ranges dropped;
    bool damaged;
};

static int collect(struct check *check, struct probe *probe, struct error *err)
{
    struct subject *subject = probe->subject;
    json_t *reply = NULL;
    probe->subject = NULL;
    if (subject == NULL)
        return 0;
    if (client_reply(check->client, &probe->request, &reply, err) != 0)
        return error_wrap(err, "dataset \"%s\"", subject->name);
    ranges_from_json(json_object_get(reply, "bad"), &subject->bad);
    if (!subject->whole)
        ranges_from_json(json_object_get(reply, "bad"), &check->bad);
    check->damaged = check->damaged || subject->bad.count > 0;
    check->bytes += reply_count(reply, "bytes");
    check->summed += reply_count(reply, "summed");
    check->done += probe->share;
    json_decref(reply);
    progress_show(check->progress, check->done, reply_count(check->status, "bytes"));
    return 0;
}

static uint64_t bytes_per_chunk(const struct subject *subject)
{
    return reply_count(subject->status, "bytes") /
           MAX(reply_count(subject->status, "committed"), 1);
}

static uint64_t chunks_per_request(const struct subject *subject)
{
    return MIN(MAX(REQUEST_BYTES / MAX(bytes_per_chunk(subject), 1), 1), REQUEST_CHUNKS);
}

static json_t *verify_request(const struct subject *subject, uint64_t chunk, uint64_t count)
{
    return json_pack("{ss sO sI sI}", "op", "verify", "dataset",
                     json_object_get(subject->status, "id"), "chunk", (json_int_t)chunk, "count",
                     (json_int_t)count);
}

static int check_range(struct check *check, struct subject *subject, struct range chunks,
                       struct error *err)
{
    uint64_t step = chunks_per_request(subject);
    for (uint64_t chunk = chunks.start; chunk < chunks.stop; chunk += step) {
        struct probe *probe = &check->probes[check->turn++ % REQUESTS_AHEAD];
        uint64_t count = MIN(step, chunks.stop - chunk);
        if (collect(check, probe, err) != 0)
            return -1;
        probe->subject = subject;
        probe->share = count * bytes_per_chunk(subject);
        client_send_message(check->client, &probe->request, verify_request(subject, chunk, count));
        client_poll(check->client);
    }
    return 0;
}

static int check_subject(struct check *check, struct subject *subject, struct error *err)
{
    if (subject->whole)
        return check_range(check, subject, (struct range){0, 1}, err);
    json_t *reply = NULL;
    int result = client_call(
        check->client,
        json_pack("{ss sO}", "op", "chunks", "dataset", json_object_get(subject->status, "id")),
        &reply, err);
    struct ranges committed = reply_set(reply, "committed");
    json_decref(reply);
    for (size_t i = 0; i < committed.count && result == 0; i++)
        result = check_range(check, subject, committed.items[i], err);
    vec_free(&committed);
    return result;
}

static int check_all(struct check *check, struct error *err)
{
    if (client_call(check->client, json_pack("{ss}", "op", "status"), &check->status, err) != 0)
        return -1;
    const char *name = NULL;
    json_t *status = NULL;
    json_object_foreach (json_object_get(check->status, "datasets"), name, status)
        vec_push(&check->subjects, (struct subject){name, status, reply_is_whole(status), {0}});
    progress_show(check->progress, 0, reply_count(check->status, "bytes"));
    int result = 0;
    for (size_t i = 0; i < check->subjects.count && result == 0; i++)
        result = check_subject(check, &check->subjects.items[i], err);
    for (size_t i = 0; i < REQUESTS_AHEAD; i++)
        result |= collect(check, &check->probes[i], err);
    progress_end(check->progress);
    return result;
}

static void print_json(const struct check *check)
{
    json_t *bad = json_array();
    vec_foreach (subject, &check->subjects)
        vec_foreach (range, &subject->bad)
            for (uint64_t chunk = range->start; chunk < range->stop; chunk++)
                json_array_append_new(bad, json_pack("{ss sI}", "dataset", subject->name, "chunk",
                                                     (json_int_t)chunk));
    json_t *result =
        json_pack("{sO sI sI so so}", "store", json_object_get(check->status, "store"), "bytes",
                  (json_int_t)check->bytes, "summed", (json_int_t)check->summed, "bad", bad,
                  "dropped", ranges_to_json(&check->dropped));
    output_json(result);
    json_decref(result);
}

static void print_damage(const struct subject *subject)
{
    vec_foreach (range, &subject->bad) {
        if (subject->whole)
            output_line("%s: this whole array is damaged. Store it again.", subject->name);
        else if (range_size(*range) == 1)
            output_line("%s: chunk %" PRIu64 " is damaged", subject->name, range->start);
        else
            output_line("%s: chunks %" PRIu64 "-%" PRIu64 " are damaged", subject->name,
                        range->start, range->stop - 1);
    }
}

static void print_text(const struct check *check)
{
    const char *store = json_string_value(json_object_get(check->status, "store"));
    vec_foreach (subject, &check->subjects)
        print_damage(subject);
    output_line("%s: checked %s in %zu dataset%s, and found %s.", store,
                text_size(check->bytes).text, check->subjects.count,
                output_plural(check->subjects.count), check->damaged ? "damage" : "no damage");
    if (check->summed > 0)
        output_line("%" PRIu64 " adopted chunk%s got a first checksum, for later checks to use.",
                    check->summed, output_plural(check->summed));
    struct ranges kept = ranges_without(&check->bad, &check->dropped);
    char *command = session_command(check->call, "verify --drop-bad");
    if (check->dropped.count > 0)
        output_line("Dropped, for the producer to write again: %s.",
                    ranges_text(&check->dropped).text);
    if (kept.count > 0 && option_given(check->call, "drop-bad"))
        output_line("Kept, since they changed meanwhile or passed a second check: %s. To check "
                    "them again, run: %s",
                    ranges_text(&kept).text, command);
    else if (kept.count > 0)
        output_line("To have them written again, run: %s", command);
    free(command);
    vec_free(&kept);
}

/* Checks the chunks again, and drops the bad ones unless a producer has touched them since. Sets
 * `*again` if one has. */
static int drop_if_still_bad(struct check *check, const struct subject *subject,
                             struct range chunks, bool *again, struct error *err)
{
    json_t *verdict = NULL;
    json_t *reply = NULL;
    if (client_call(check->client, verify_request(subject, chunks.start, range_size(chunks)),
                    &verdict, err) != 0)
        return -1;
    struct ranges bad = reply_set(verdict, "bad");
    int result = 0;
    if (bad.count > 0) {
        json_t *drop = json_pack("{ss so sO sO*}", "op", "drop", "chunks", ranges_to_json(&bad),
                                 "dataset", json_object_get(subject->status, "id"),
                                 "unchanged_since", json_object_get(verdict, "commit"));
        result = client_call(check->client, drop, &reply, err);
    }
    ranges_from_json(json_object_get(reply, "dropped"), &check->dropped);
    ranges_remove_all(&bad, &check->dropped);
    *again = bad.count > 0;
    vec_free(&bad);
    json_decref(reply);
    json_decref(verdict);
    return result;
}

static int drop_range(struct check *check, const struct subject *subject, struct range chunks,
                      struct error *err)
{
    uint64_t step = chunks_per_request(subject);
    for (uint64_t first = chunks.start; first < chunks.stop; first += step) {
        struct range some = {first, MIN(first + step, chunks.stop)};
        bool again = true;
        for (int attempt = 0; again && attempt < DROP_ATTEMPTS; attempt++)
            if (drop_if_still_bad(check, subject, some, &again, err) != 0)
                return -1;
    }
    return 0;
}

static int drop_bad(struct check *check, struct error *err)
{
    vec_foreach (subject, &check->subjects)
        for (size_t i = 0; !subject->whole && i < subject->bad.count; i++)
            if (drop_range(check, subject, subject->bad.items[i], err) != 0)
                return -1;
    return client_call(check->client, json_pack("{ss}", "op", "flush"), NULL, err);
}

static int run(const struct invocation *call, struct error *err)
{
    struct check check = {.call = call};
    if (session_open(call, NULL, SESSION_START, &check.client, err) != 0)
        return -1;
    check.progress = progress_new();
    int result = check_all(&check, err);
    if (result == 0 && option_given(call, "drop-bad") && check.bad.count > 0)
        result = drop_bad(&check, err);
    session_close(check.client);
    if (result == 0 && call->json)
        print_json(&check);
    else if (result == 0)
        print_text(&check);
    vec_foreach (subject, &check.subjects)
        vec_free(&subject->bad);
    vec_free(&check.subjects);
    vec_free(&check.bad);
    vec_free(&check.dropped);
    free(check.progress);
    json_decref(check.status);
    return result == 0 ? check.damaged : -1;
}

const struct command verify_command = {
    .name = "verify",
    .summary = "Check every checksum, and name each damaged chunk",
    .details =
        "It reads past the page cache, and producers may go on meanwhile. The exit status is "
        "1 if damage was found, also with --drop-bad.",
    .options =
        (const struct command_option[]){
            {"drop-bad", NULL, "Drop the damaged chunks, making them missing", false},
            {0},
        },
    .uses_daemon = true,
    .run = run,
};
