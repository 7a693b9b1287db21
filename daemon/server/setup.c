/* A server before and after it runs. */
#include "daemon/server/state.h"

#include <openssl/ssl.h>

/* The store's two files, the runtime socket and its file, and what libuv opens. */
#define OWN_DESCRIPTORS 12

static bool has_listener(const struct server *server, enum listener_kind kind,
                         enum address_kind scheme)
{
    vec_foreach (listener, &server->listeners)
        if ((*listener)->kind == kind)
            return true;
    vec_foreach (address, &server->options->listen)
        if (address->kind == scheme)
            return true;
    return false;
}

static int check_security(const struct server *server, struct error *err)
{
    bool tls = has_listener(server, LISTEN_TLS, ADDRESS_TLS);
    if (server->token == NULL && (tls || has_listener(server, LISTEN_TCP, ADDRESS_TCP)))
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

int server_new(const struct server_options *options, const struct runtime_entry *entry,
               struct server **made, struct error *err)
{
    struct server *server = *made = memory_zeroed(sizeof *server);
    server->options = options;
    server->entry = entry;
    server->budget = MIN(options->memory / 2, GIB); /* a frame's sizes have 32 bits */
    server->scratch = memory_resize(NULL, SCRATCH_SIZE);
    struct link *lists[] = {&server->strangers, &server->clients, &server->leavers, &server->ready,
                            &server->waiting,   &server->touched, &server->holders};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        list_init(lists[i]);

    /* Before anything else, since libuv aborts if it runs out of descriptors as it starts. */
    size_t listeners = options->listen.count + (options->metrics.name != NULL);
    if (admission_check(OWN_DESCRIPTORS + listeners, err) != 0)
        return -1;
    if (options->token_file != NULL && token_load(options->token_file, &server->token, err) != 0)
        return -1;
    if (options->tls_cert != NULL &&
        transport_tls_context(options->tls_cert, options->tls_key, &server->tls, err) != 0)
        return -1;
    if (listeners_inherit(server, err) != 0)
        return -1;
    return check_security(server, err);
}

int server_listen(struct server *server, struct error *err)
{
    if (server->listening)
        return 0;
    server->listening = true;
    return listeners_bind(server, err);
}

char *server_addresses(const struct server *server)
{
    struct buffer text = {0};
    for (int metrics = 0; metrics <= 1; metrics++) /* they come last */
        vec_foreach (each, &server->listeners)
            if ((*each)->address != NULL && ((*each)->kind == LISTEN_METRICS) == metrics)
                buffer_printf(&text, "%s%s", text.count > 0 ? " " : "", (*each)->address);
    return text.items;
}

void server_free(struct server *server)
{
    listeners_close(server);
    vec_foreach (each, &server->listeners) {
        free((*each)->address);
        free((*each)->file);
        free(*each);
    }
    vec_free(&server->listeners);
    vec_free(&server->claims.waiting);
    vec_free(&server->claims.holders);
    vec_free(&server->claims.released);
    stats_free(server);
    SSL_CTX_free(server->tls);
    token_free(server->token);
    error_clear(&server->failure);
    free(server->reported);
    free(server->scratch);
    free(server);
}
