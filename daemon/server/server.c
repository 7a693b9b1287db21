/* The event loop, from the start to the stop. */
#include "daemon/server/service.h"
#include "daemon/server/state.h"

#include "base/log.h"
#include "base/text.h"
#include "proto/owner.h"

#include <inttypes.h>
#include <signal.h>

#define TICK_MILLISECONDS 250
#define STALL_SECONDS 1.0
#define FIRST_CLIENT_SECONDS 10.0
/* server_note logs this many lines at once, and then one in so many seconds. */
#define LOG_BURST 20
#define LOG_SECONDS 10.0

void server_note(struct server *server, const char *format, ...)
{
    double now = clock_now();
    server->log_debt = MAX(0, server->log_debt - (now - server->logged_at) / LOG_SECONDS);
    server->logged_at = now;
    if (server->log_debt > LOG_BURST - 1) {
        server->unlogged++;
        return;
    }
    server->log_debt++;
    va_list args;
    va_start(args, format);
    char *text = text_vformat(format, args);
    va_end(args);
    if (server->unlogged > 0)
        log_line("%s (after %" PRIu64 " events that were not logged)", text, server->unlogged);
    else
        log_line("%s", text);
    server->unlogged = 0;
    free(text);
}

bool server_deserted(const struct server *server)
{
    return server->options->private && server->client_count + server->stranger_count == 0 &&
           (server->had_client || clock_now() - server->started > FIRST_CLIENT_SECONDS);
}

/* `visit` may move the connection to another list, but no other connection. */
static void visit_all(struct link *list, void (*visit)(struct connection *connection))
{
    for (struct link *link = list->next; link != list;) {
        struct connection *connection = MEMBER_OF(link, struct connection, member);
        link = link->next;
        visit(connection);
    }
}

/* A stop that found no room to publish has lost nothing, and has answered every request that it
 * applied. So clients may go on with the next daemon, as after any stop. */
static json_t *farewell(const struct error *failure)
{
    if (failure->code == ERROR_NONE)
        return json_pack("{ss}", "event", "stop");
    if (failure->code == ERROR_NO_SPACE)
        return json_pack("{ss s[o]}", "event", "stop", "notices", text_json(failure->message));
    return error_to_json(failure);
}

static void say_farewell(struct connection *connection)
{
    const struct error *failure = &connection->server->failure;
    bool failed = failure->code != ERROR_NONE;
    bool expected = connection->last_reply != NULL;
    if (expected) {
        connection_reply(connection, connection->last_id,
                         failed ? error_to_json(failure) : json_incref(connection->last_reply));
        json_decref(connection->last_reply);
        connection->last_reply = NULL;
    }
    if (connection->farewell == NULL && connection->kind != LISTEN_METRICS && !expected)
        connection->farewell = farewell(failure);
    connection_touch(connection);
}

static void advise_resume(struct server *server)
{
    char *word = text_shell_word(server->entry->store);
    error_suffix(&server->failure,
                 "Every commit is safe, but the file may not show them all. Free some space, then "
                 "start the daemon again or run `h5writerctl resume --store %s`",
                 word);
    free(word);
}

static void close_store(struct server *server)
{
    struct store *store = server->store;
    struct link finished;
    list_init(&finished);
    server->store = NULL;
    /* Our record and our names in the runtime folder go while we still hold the lock. Afterwards
     * they could be the next daemon's. The marker is the same for both, so it is safe to put back.
     */
    owner_erase(server->entry->store);
    runtime_unregister(server->entry);
    if (api_close(store, &finished, &server->failure) != 0) {
        struct error ignored = {0};
        runtime_register(server->entry, &ignored);
        error_clear(&ignored);
    }
    if (server->failure.code == ERROR_NO_SPACE)
        advise_resume(server);
    tasks_finish(&finished);
}

static void shut_down(struct server *server)
{
    service_notify("STOPPING=1");
    service_expect_delay(true);
    admission_stop(server);
    visit_all(&server->strangers, connection_end);
    visit_all(&server->clients, connection_end);
    close_store(server);
    visit_all(&server->leavers, say_farewell);
    if (server->failure.code == ERROR_NONE)
        log_line("stopped cleanly: %s", server->stopping);
}

static void flush_all(struct server *server)
{
    while (!list_empty(&server->touched))
        connection_flush(MEMBER_OF(server->touched.next, struct connection, touched));
}

static void serve(struct server *server)
{
    if (server->woken) {
        server->woken = false;
        server->changed = true;
        struct link finished;
        list_init(&finished);
        api_collect(server->store, &finished);
        tasks_finish(&finished);
        if (store_failure(server->store) != NULL)
            server->stopping = "the storage failed";
        flush_all(server); /* clients go on while we read */
    }
    intake_serve_queues(server);
    flush_all(server);
    claims_advance(server);
    if (server->stopping == NULL && server_deserted(server))
        server->stopping = server->had_client ? "the last client has gone" : "no client came";
    if (server->stopping != NULL)
        shut_down(server);
}

static void close_handle(uv_handle_t *handle, void *unused)
{
    (void)unused;
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

static void on_hurry(uv_idle_t *idle)
{
    (void)idle; /* it is active only to keep the loop from sleeping */
}

static void on_settle(uv_prepare_t *prepare)
{
    struct server *server = prepare->data;
    if (server->store != NULL)
        serve(server);
    flush_all(server);
    if (server->store == NULL && list_empty(&server->leavers))
        uv_walk(&server->loop, close_handle, NULL);
    else if (!list_empty(&server->ready) || (server->changed && !list_empty(&server->waiting)))
        uv_idle_start(&server->hurry, on_hurry);
    else
        uv_idle_stop(&server->hurry);
}

static void renew_greeting_time(struct connection *connection)
{
    connection->since = clock_now();
}

static void on_tick(uv_timer_t *timer)
{
    struct server *server = timer->data;
    double last = server->ticked;
    server->ticked = clock_now();
    if (server->ticked - last > STALL_SECONDS) { /* peers may have spoken while we stood still */
        visit_all(&server->strangers, renew_greeting_time);
        return;
    }
    visit_all(&server->leavers, connection_check_time);
    visit_all(&server->strangers, connection_check_time);
    visit_all(&server->clients, connection_check_time);
    if (server->store != NULL) {
        admission_resume(server);
        supervision_tick(server);
    }
}

static void on_wake(uv_async_t *async)
{
    ((struct server *)async->data)->woken = true;
}

static void wake(void *server)
{
    uv_async_send(&((struct server *)server)->wake);
}

static void on_signal(uv_signal_t *handle, int number)
{
    struct server *server = handle->data;
    if (server->stopping == NULL)
        server->stopping = number == SIGTERM ? "SIGTERM" : number == SIGINT ? "SIGINT" : "SIGHUP";
}

static void catch_signals(struct server *server)
{
    static const int numbers[COUNT_OF(server->signals)] = {SIGTERM, SIGINT, SIGHUP};
    struct sigaction hang_up;
    bool nohup = sigaction(SIGHUP, NULL, &hang_up) == 0 && hang_up.sa_handler == SIG_IGN;
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        uv_signal_init(&server->loop, &server->signals[i]);
        server->signals[i].data = server;
        if (numbers[i] != SIGHUP || !nohup)
            uv_signal_start(&server->signals[i], on_signal, numbers[i]);
    }
}

static int start_loop(struct server *server, struct error *err)
{
    int result = uv_loop_init(&server->loop);
    if (result != 0 || (result = uv_async_init(&server->loop, &server->wake, on_wake)) != 0)
        return error_set(err, ERROR_REFUSED, "cannot start the event loop: %s",
                         uv_strerror(result));
    uv_prepare_init(&server->loop, &server->settle);
    uv_idle_init(&server->loop, &server->hurry);
    uv_timer_init(&server->loop, &server->tick);
    uv_timer_init(&server->loop, &server->yield);
    uv_timer_init(&server->loop, &server->watchdog);
    server->wake.data = server->settle.data = server;
    server->tick.data = server->yield.data = server->watchdog.data = server;
    uv_prepare_start(&server->settle, on_settle);
    uv_timer_start(&server->tick, on_tick, 0, TICK_MILLISECONDS);
    catch_signals(server);
    return 0;
}

/* A full disk or a read-only folder must not keep a store from being served. Clients on this
 * machine can do without either file. */
static void advertise(const struct server *server)
{
    struct error err = {0};
    char *addresses = server_addresses(server);
    if (runtime_register(server->entry, &err) != 0)
        log_line("%s. h5writerctl will need --store to find this daemon", err.message);
    if (owner_record(server->entry->store, addresses, &err) != 0)
        log_line("%s. The store is served without a record of its owner", err.message);
    free(addresses);
    error_clear(&err);
}

int server_start(struct server *server, struct store *store, struct error *err)
{
    server->store = store;
    server->started = server->ticked = clock_now();
    if (server_listen(server, err) != 0 || listeners_bind_runtime(server, err) != 0 ||
        start_loop(server, err) != 0 || admission_check(0, err) != 0) {
        listeners_close(server);
        close_store(server);
        return -1;
    }
    advertise(server);
    store_set_waker(store, wake, server);
    server->woken = true; /* in case it has failed already */
    admission_start(server);
    supervision_start(server);
    return 0;
}

int server_run(struct server *server, struct error *err)
{
    uv_run(&server->loop, UV_RUN_DEFAULT);
    uv_loop_close(&server->loop);
    return server->failure.code != ERROR_NONE ? error_copy(err, &server->failure) : 0;
}
