#include "daemon/server/scrape.h"

#include "daemon/server/metrics.h"

/* Scrapers need no token, so only a few are served at once. */
#define SCRAPE_LIMIT 8
#define READ_SIZE 512

struct scrape {
    struct connection *connection;
    struct served *served;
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
        struct connection_counts counts = connections_count(connection_siblings(connection));
        producers_complete_stats(served_producers(scrape->served), reply, NULL);
        respond(connection, "200 OK",
                metrics_format(scrape->status, reply, counts.open, counts.turned_away));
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
    } else if (served_store(scrape->served) == NULL) {
        respond_text(connection, "503 Service Unavailable",
                     "h5py writes the file, so it has no metrics.");
    } else if (connections_count_scrapes(connection_siblings(connection)) >= SCRAPE_LIMIT) {
        respond_text(connection, "429 Too Many Requests", "Too many scrapes are under way.");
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

void scrape_start(struct connection *connection, struct served *served)
{
    static const struct connection_handler handler = {
        .read = on_read, .drop_input = drop_input, .close = free};
    struct scrape scrape = {.connection = connection, .served = served};
    connection_set_owner(connection, &handler, memory_copy(&scrape, sizeof scrape));
}
