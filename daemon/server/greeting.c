/* From a stranger to a client: "Greeting" in docs/protocol.md. A TCP peer learns nothing about the
 * store until it has proved that it knows the token. */
#include "daemon/server/state.h"

#include "base/text.h"

#include <unistd.h>

static const char *text_of(const json_t *message, const char *key)
{
    return json_string_value(json_object_get(message, key));
}

static void welcome(struct task *task)
{
    struct connection *connection = task->connection;
    struct server *server = task->server;
    connection->barrier = false;
    if (task->request.error.code != ERROR_NONE) {
        connection_fail(connection, task->id, &task->request.error);
        return;
    }
    json_t *reply = task->request.reply;
    json_t *epoch = json_object_get(reply, "epoch");
    json_t *known = json_object_get(connection->hello, "epoch");
    claims_set_epoch(server, (uint64_t)json_integer_value(epoch));
    connection->epoch = (uint64_t)json_integer_value(json_is_integer(known) ? known : epoch);
    json_decref(connection->hello);
    connection->hello = NULL;
    json_object_update(reply, task->kept);
    connection_reply(connection, task->id, json_incref(reply));
}

static json_t *describe_daemon(const struct connection *connection)
{
    const struct server *server = connection->server;
    json_t *facts =
        json_pack("{si so ss si sb sI}", "version", PROTOCOL_VERSION, "store",
                  text_json(store_path(server->store)), "store_id",
                  text_hex(store_id(server->store)).text, "pid", getpid(), "private",
                  server->options->private, "message_limit", (json_int_t)server->budget);
    if (connection->kind != LISTEN_UNIX) {
        struct token_hex proof = token_proof(server->token, "daemon", connection->nonce.text,
                                             connection->challenge.text);
        json_object_set_new(facts, "proof", json_string(proof.text));
    }
    return facts;
}

/* The older connection's submitted requests come first in the store, so a resent one repeats. */
static void end_older_connection(struct server *server, uint64_t client)
{
    for (struct link *link = server->clients.next; link != &server->clients; link = link->next) {
        struct connection *older = MEMBER_OF(link, struct connection, member);
        if (older->client == client && client != 0) {
            connection_end(older);
            return;
        }
    }
}

static int admit(struct connection *connection, uint64_t id, struct error *err)
{
    struct server *server = connection->server;
    const char *known = text_of(connection->hello, "store_id");
    uint64_t known_id = 0;
    if (known != NULL && (!text_parse_hex(known, &known_id) || known_id != store_id(server->store)))
        return error_set(err, ERROR_MISMATCH,
                         "%s is the store %s, but this client was writing to the store %s. Open "
                         "it again to go on with this one",
                         store_path(server->store), text_hex(store_id(server->store)).text, known);
    end_older_connection(server, connection->client);
    connection_enter(connection, PHASE_OPEN);
    server->had_client = true;

    const char *name = text_of(connection->hello, "name");
    if (name == NULL || *name == '\0')
        name = "(unnamed)";
    char *peer = text_format("%s (%s)", name, connection->peer);
    free(connection->peer);
    connection->peer = peer;
    connection->observer = json_is_true(json_object_get(connection->hello, "observer"));
    if (!connection->observer)
        stats_join(connection, name);

    struct task *task = task_query(server, connection, "hello", welcome);
    task->id = id;
    task->kept = describe_daemon(connection);
    connection->barrier = true; /* its requests need the epoch */
    task_submit(task);
    return 0;
}

static int hear_hello(struct connection *connection, uint64_t id, json_t *hello, struct error *err)
{
    const json_t *version = json_object_get(hello, "version");
    if (strcmp(text_of(hello, "op"), "hello") != 0 || !json_is_integer(version))
        return error_set(err, ERROR_PROTOCOL, "a connection must begin with hello and a version");
    if (json_integer_value(version) != PROTOCOL_VERSION)
        return error_set(err, ERROR_UNSUPPORTED,
                         "the client speaks protocol version %" JSON_INTEGER_FORMAT
                         ", and this daemon version %d. Upgrade the older of the two",
                         json_integer_value(version), PROTOCOL_VERSION);
    if (connection->refusal.code != ERROR_NONE)
        return error_copy(err, &connection->refusal);
    if (!text_parse_hex(text_of(hello, "client"), &connection->client))
        return error_set(err, ERROR_PROTOCOL, "hello needs 'client', 16 hex digits");
    connection->hello = json_incref(hello);
    if (connection->kind == LISTEN_UNIX)
        return admit(connection, id, err);
    if (!token_parse_hex(text_of(hello, "nonce"), &connection->nonce))
        return error_set(err, ERROR_DENIED,
                         "this daemon needs a token. Give the client the one in its --token-file");
    connection->challenge = token_nonce();
    connection_reply(connection, id, json_pack("{ss}", "challenge", connection->challenge.text));
    return 0;
}

static int hear_proof(struct connection *connection, uint64_t id, json_t *auth, struct error *err)
{
    if (strcmp(text_of(auth, "op"), "auth") != 0 ||
        !token_verify(text_of(auth, "proof"), connection->server->token, "client",
                      connection->nonce.text, connection->challenge.text))
        return error_set(
            err, ERROR_DENIED,
            "the token is wrong. Give the client the one in the daemon's --token-file");
    return admit(connection, id, err);
}

void greeting_message(struct connection *connection, uint64_t id, json_t *message)
{
    struct error err = {0};
    if ((connection->hello == NULL ? hear_hello : hear_proof)(connection, id, message, &err) != 0)
        connection_fail(connection, id, &err);
}
