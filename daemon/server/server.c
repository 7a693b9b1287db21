#include "daemon/server/server.h"

#include "base/log.h"
#include "daemon/server/admission.h"
#include "daemon/server/census.h"
#include "daemon/server/custody.h"
#include "daemon/server/intake.h"
#include "daemon/server/scrape.h"
#include "daemon/server/service.h"
#include "daemon/server/supervision.h"
#include "proto/token.h"

#include <signal.h>

#define TICK_MILLISECONDS 250
/* The store's two files, the runtime socket and its file, and what libuv opens. */
#define OWN_DESCRIPTORS 12

static const struct {
    int number;
    const char *name;
} stop_signals[] = {{SIGTERM, "SIGTERM"}, {SIGINT, "SIGINT"}, {SIGHUP, "SIGHUP"}};

struct server {
    const struct server_options *options;
    char *token;
    SSL_CTX *tls;
    struct budget *budget;
    struct listeners *listeners;
    struct connections *connections;
    struct supervision *supervision;
    struct commons commons;
    struct folder *folder;
    uint64_t failures;
    const char *stopping; /* why, once the stop has begun */
    bool stopped;
    struct error failure;

    uv_loop_t loop;
    uv_prepare_t before_sleep;
    uv_idle_t stay_awake;
    uv_timer_t tick;
    uv_async_t wake;
    uv_signal_t signals[COUNT_OF(stop_signals)];
};

static void on_accepted(void *context, enum listener_kind kind, int fd)
{
    struct server *server = context;
    /* check_security has seen to this. Without a token, a greeting would admit anybody. */
    assert(kind == LISTEN_UNIX || kind == LISTEN_METRICS || server->token != NULL);
    struct connection *connection = connection_new(server->connections, kind, fd);
    if (kind == LISTEN_METRICS)
        scrape_start(connection, server->folder);
    else
        intake_start(connection, server->folder, kind == LISTEN_UNIX ? NULL : server->token, NULL);
    admission_screen(server->connections, connection, fd);
}

static void on_accepted_for_store(void *context, const char *name, int fd)
{
    struct server *server = context;
    struct connection *connection = connection_new(server->connections, LISTEN_UNIX, fd);
    intake_start(connection, server->folder, NULL, name);
    admission_screen(server->connections, connection, fd);
}

/* NULL unless it is time to stop. */
static const char *reason_to_stop(const struct server *server)
{
    /* A scheduler signals all of a job at once. Its program may answer with a last flush, for which
     * it needs its private daemon. */
    if (server->options->private && !file_clients_are_idle(server->folder))
        return NULL;
    return folder_stopping(server->folder);
}

static void begin_stop(struct server *server, const char *why)
{
    server->stopping = why;
    service_notify("STOPPING=1");
    service_expect_delay(true);
    listeners_close(server->listeners);
    folder_close(server->folder);
    connections_end(server->connections);
}

static void end_stop(struct server *server)
{
    server->stopped = true;
    connections_say_farewell(server->connections, &server->failure);
    if (server->failure.code == ERROR_NONE)
        log_line("stopped cleanly: %s", server->stopping);
}

static void serve(struct server *server)
{
    if (folder_collect(server->folder))
        connections_flush(server->connections); /* clients go on while we read */
    connections_take_turns(server->connections);
    connections_flush(server->connections);
    if (connections_deserted(server->connections))
        folder_stop(server->folder, connections_count(server->connections).admitted > 0
                                        ? "the last client has gone"
                                        : "no client came");
    const char *why = reason_to_stop(server);
    if (why != NULL)
        begin_stop(server, why);
}

static void close_handle(uv_handle_t *handle, void *unused)
{
    (void)unused;
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

static void on_idle(uv_idle_t *idle)
{
    (void)idle; /* it is active only to keep the loop from sleeping */
}

static void before_sleep(uv_prepare_t *prepare)
{
    struct server *server = prepare->data;
    if (server->stopping == NULL)
        serve(server);
    /* These go on during a stop, since they have files to close. */
    file_clients_advance(server->folder);
    folder_advance(server->folder);
    censuses_advance(server->folder);
    if (server->stopping != NULL && !server->stopped &&
        folder_has_closed(server->folder, &server->failure))
        end_stop(server);
    bool none_left = connections_flush(server->connections);
    if (none_left && server->stopped)
        uv_walk(&server->loop, close_handle, NULL);
    else if (connections_have_work(server->connections))
        uv_idle_start(&server->stay_awake, on_idle);
    else
        uv_idle_stop(&server->stay_awake);
}

static void on_tick(uv_timer_t *timer)
{
    struct server *server = timer->data;
    connections_check_time(server->connections);
    errands_tick(server->commons.errands);
    if (server->stopping != NULL)
        return;
    listeners_accept(server->listeners, &server->loop);
    folder_tick(server->folder);
}

static void on_signal(uv_signal_t *handle, int number)
{
    (void)number;
    struct server *server = handle->data;
    folder_stop(server->folder, stop_signals[handle - server->signals].name);
}

static void catch_signals(struct server *server)
{
    struct sigaction hang_up;
    bool nohup = sigaction(SIGHUP, NULL, &hang_up) == 0 && hang_up.sa_handler == SIG_IGN;
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++) {
        uv_signal_init(&server->loop, &server->signals[i]);
        server->signals[i].data = server;
        if (stop_signals[i].number != SIGHUP || !nohup)
            uv_signal_start(&server->signals[i], on_signal, stop_signals[i].number);
    }
}

static int start_loop(struct server *server, struct error *err)
{
    int result = uv_loop_init(&server->loop);
    if (result != 0)
        return error_set(err, ERROR_REFUSED, "cannot start the event loop: %s",
                         uv_strerror(result));
    uv_prepare_init(&server->loop, &server->before_sleep);
    uv_idle_init(&server->loop, &server->stay_awake);
    uv_timer_init(&server->loop, &server->tick);
    uv_async_init(&server->loop, &server->wake,
                  NULL); /* it shares a descriptor that the loop has */
    server->before_sleep.data = server->tick.data = server;
    uv_prepare_start(&server->before_sleep, before_sleep);
    uv_timer_start(&server->tick, on_tick, 0, TICK_MILLISECONDS); /* the first starts accepting */
    catch_signals(server);
    return errands_new(&server->loop, &server->commons.errands, err);
}

static int check_security(const struct server *server, struct error *err)
{
    bool tls = listeners_include(server->listeners, LISTEN_TLS);
    if (server->token == NULL && (tls || listeners_include(server->listeners, LISTEN_TCP)))
        return error_set(err, ERROR_USAGE,
                         "a TCP or TLS listener needs a token. Make one with 'openssl rand -hex 32 "
                         "> token', and add --token-file token");
    if (tls && server->tls == NULL)
        return error_set(err, ERROR_USAGE, "a tls:// listener needs --tls-cert and --tls-key");
    if (!tls && server->tls != NULL)
        return error_set(err, ERROR_USAGE,
                         "--tls-cert would encrypt nothing. Add --listen tls://HOST:PORT");
    return 0;
}

int server_new(const struct server_options *options, struct server **made, struct error *err)
{
    loop_claim_thread();
    struct server *server = *made = memory_zeroed(sizeof *server);
    server->options = options;
    server->budget = budget_new(options->memory);
    server->listeners = listeners_new(options, on_accepted, server);

    /* Before anything else, since libuv aborts if it runs out of descriptors as it starts. */
    size_t listeners = options->listen.count + (options->metrics.name != NULL);
    if (admission_check(OWN_DESCRIPTORS + listeners, err) != 0 ||
        (options->token_file != NULL &&
         token_load(options->token_file, &server->token, err) != 0) ||
        (options->tls_cert != NULL &&
         tls_load(options->tls_cert, options->tls_key, &server->tls, err) != 0) ||
        listeners_inherit(server->listeners, err) != 0)
        return -1;
    return check_security(server, err);
}

int server_listen(struct server *server, struct error *err)
{
    assert(loop_is_this_thread());
    return listeners_bind(server->listeners, err);
}

static int open_doors(struct server *server, const struct runtime_entry *entry, bool owns_socket,
                      struct error *err)
{
    if (server_listen(server, err) != 0 ||
        listeners_bind_runtime(server->listeners, entry->socket, owns_socket, err) != 0 ||
        start_loop(server, err) != 0 || admission_check(0, err) != 0) {
        listeners_close(server->listeners);
        return -1;
    }
    server->connections =
        connections_new(&server->loop, server->options, server->budget, server->tls);
    return 0;
}

static void fill_commons(struct server *server, const char *path, bool is_file,
                         struct store_opener opener)
{
    server->commons = (struct commons){
        .options = server->options,
        .root = {io_system(), path, .is_file = is_file, .confines = !server->options->private},
        .opener = opener,
        .addresses = listeners_addresses(server->listeners),
        .loop = &server->loop,
        .wake = &server->wake,
        .budget = server->budget,
        .connections = server->connections,
        .errands = server->commons.errands,
        .upload_pool = upload_pool_new(&server->loop, server->budget),
        .failures = &server->failures,
        .accept = on_accepted_for_store,
        .accept_context = server,
    };
}

int server_start(struct server *server, struct store *store, struct store_opener opener,
                 const struct runtime_entry *entry, struct error *err)
{
    assert(loop_is_this_thread() && server->connections == NULL);
    if (open_doors(server, entry, store != NULL, err) != 0) {
        if (store != NULL) {
            struct custody *custody = custody_new(&server->commons, entry->store, entry);
            (void)custody_close(custody, store, NULL, &server->failure);
            custody_free(custody);
        }
        return -1;
    }
    fill_commons(server, entry->store, true, opener);
    server->folder = folder_new(&server->commons, served_new_only(&server->commons, entry, store));
    server->supervision = supervision_start(server->folder);
    return 0;
}

int server_start_folder(struct server *server, struct store_opener opener,
                        const struct runtime_entry *entry, struct error *err)
{
    assert(loop_is_this_thread() && server->connections == NULL);
    if (open_doors(server, entry, true, err) != 0)
        return -1;
    fill_commons(server, entry->store, false, opener);
    server->folder = folder_new(&server->commons, NULL);
    server->supervision = supervision_start(server->folder);
    return 0;
}

char *server_addresses(const struct server *server)
{
    return listeners_addresses(server->listeners);
}

int server_run(struct server *server, struct error *err)
{
    assert(loop_is_this_thread());
    uv_run(&server->loop, UV_RUN_DEFAULT);
    uv_loop_close(&server->loop);
    return server->failure.code != ERROR_NONE ? error_copy(err, &server->failure) : 0;
}

void server_free(struct server *server)
{
    assert(loop_is_this_thread());
    listeners_free(server->listeners);
    supervision_free(server->supervision);
    folder_free(server->folder);
    errands_free(server->commons.errands);
    free(server->commons.upload_pool);
    free(server->commons.addresses);
    free(server->connections);
    free(server->budget);
    SSL_CTX_free(server->tls);
    token_free(server->token);
    error_clear(&server->failure);
    free(server);
}
