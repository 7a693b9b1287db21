#include "daemon/server/scrape.h"

#include "daemon/server/census.h"
#include "daemon/server/metrics.h"

/* Scrapers need no token, so only a few are served at once. */
#define SCRAPE_LIMIT 8
#define READ_SIZE 512

struct scrape {
    struct connection *connection;
    struct folder *folder;
    struct served *served; /* the file of --store, or NULL */
    struct census census;  /* of the files under a --root */
    struct buffer request; /* what has come so far */
    json_t *status;        /* the store's, while its stats are awaited */
};

/* Takes over `body`, and is the connection's last word. */
static void respond(struct connection *connection, const char *status, struct buffer body)
{
    struct buffer head = {0};
    buffer_printf(&head,
                  "HTTP/1.1 %s\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
                  "Content-Length: %zu\r\nConnection: close\r\n\r\n",
                  status, body.count);
    connection_send(connection, head);
    connection_send(connection, body);
}

static void respond_text(struct connection *connection, const char *status, const char *text)
{
    struct buffer body = {0};
    buffer_printf(&body, "%s\n", text);
    respond(connection, status, body);
}

static json_t *count_connections(const struct scrape *scrape)
{
    struct connection_counts counts = connections_count(connection_siblings(scrape->connection));
    return json_pack("{sI sI}", "connections", (json_int_t)counts.open, "turned_away",
                     (json_int_t)counts.turned_away);
}

/* A file has one writer, but may have several readers, whose samples could not be told apart. */
static json_t *find_writer(json_t *borrowers)
{
    for (size_t i = 0; i < json_array_size(borrowers); i++)
        if (json_is_false(json_object_get(json_array_get(borrowers, i), "readonly")))
            return json_incref(json_array_get(borrowers, i));
    return NULL;
}

static void on_census(struct census *census)
{
    struct scrape *scrape = MEMBER_OF(census, struct scrape, census);
    VEC(struct metrics_source) sources = {0};
    vec_foreach (served, folder_files(scrape->folder)) {
        const struct store_report *report = served_report(*served);
        json_t *borrowers = served_describe_borrowers(*served);
        struct metrics_source source = {served_name(*served), report->status, report->stats,
                                        .writer = find_writer(borrowers)};
        if (served_phase(*served) != STORE_CLOSED)
            source.server = json_pack("{si}", "stalled", census_finds_stalled(census, *served));
        if (source.server != NULL || json_array_size(borrowers) > 0)
            vec_push(&sources, source);
        json_decref(borrowers);
    }
    json_t *own = count_connections(scrape);
    json_object_update_new(own,
                           json_pack("{sI sI}", "open_files", (json_int_t)sources.count, "failures",
                                     (json_int_t)*folder_commons(scrape->folder)->failures));
    vec_push(&sources, (struct metrics_source){.server = own});
    respond(scrape->connection, "200 OK", metrics_format(sources.items, sources.count));
    connection_release(scrape->connection);
    vec_foreach (source, &sources) {
        json_decref(source->server);
        json_decref(source->writer);
    }
    vec_free(&sources);
}

/* The store is asked twice: for its status, and then for its stats. */
static void on_answer(struct task *task)
{
    struct scrape *scrape = task->context;
    struct connection *connection = scrape->connection;
    json_t *reply = task->request.reply;
    if (task->request.error.code != ERROR_NONE || served_store(scrape->served) == NULL) {
        respond_text(connection, "503 Service Unavailable", "The daemon is stopping.");
    } else if (scrape->status == NULL) {
        scrape->status = json_incref(reply);
        served_ask(scrape->served, OPERATION_STATS, on_answer, scrape);
        return;
    } else {
        struct metrics_source source = {
            .status = scrape->status, .stats = reply, .server = count_connections(scrape)};
        producers_complete_stats(served_producers(scrape->served), reply, NULL);
        respond(connection, "200 OK", metrics_format(&source, 1));
        json_decref(source.server);
    }
    json_decref(scrape->status);
    connection_release(connection);
}

static bool starts_with(const struct buffer *request, const char *text)
{
    return request->count >= strlen(text) && memcmp(request->items, text, strlen(text)) == 0;
}

static bool contains(const struct buffer *request, const char *text)
{
    return memmem(request->items, request->count, text, strlen(text)) != NULL;
}

static size_t on_read(void *owner)
{
    assert(loop_is_this_thread());
    struct scrape *scrape = owner;
    struct connection *connection = scrape->connection;
    struct buffer *request = &scrape->request;
    vec_reserve(request, READ_SIZE);
    size_t size = connection_read(connection, request->items + request->count, READ_SIZE);
    request->count += size;
    if (!contains(request, "\r\n\r\n") && !contains(request, "\n\n"))
        return size;

    connection_end(connection);
    if (!starts_with(request, "GET /metrics ") && !starts_with(request, "GET /metrics?")) {
        respond_text(connection, "404 Not Found", "Only GET /metrics is served here.");
    } else if (scrape->served != NULL && served_store(scrape->served) == NULL) {
        respond_text(connection, "503 Service Unavailable",
                     "h5py writes the file, so it has no metrics.");
    } else if (connections_count_scrapes(connection_siblings(connection)) >= SCRAPE_LIMIT) {
        respond_text(connection, "429 Too Many Requests", "Too many scrapes are under way.");
    } else if (scrape->served == NULL) {
        connection_hold(connection);
        census_begin(&scrape->census, scrape->folder, on_census);
    } else {
        connection_hold(connection);
        served_ask(scrape->served, OPERATION_STATUS, on_answer, scrape);
    }
    return size;
}

static void drop_input(void *owner)
{
    vec_free(&((struct scrape *)owner)->request);
}

void scrape_start(struct connection *connection, struct folder *folder)
{
    static const struct connection_handler handler = {
        .read = on_read, .drop_input = drop_input, .close = free};
    struct scrape scrape = {
        .connection = connection, .folder = folder, .served = folder_only_file(folder)};
    connection_set_owner(connection, &handler, memory_copy(&scrape, sizeof scrape));
}
