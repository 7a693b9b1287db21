#include "daemon/server/greeting.h"

#include "base/text.h"
#include "proto/token.h"

#include <unistd.h>

struct greeting {
    struct connection *connection;
    struct folder *folder;
    const char *token;
    bool private;

    json_t *hello; /* from its arrival until the welcome */
    struct token_hex nonce, challenge;
    uint64_t client_id;
    struct recipient admitted;
    uint64_t last_id; /* of the request that the welcome answers */
    json_t *facts;    /* for the welcome, gathered while the store is surely open */
};

struct greeting *greeting_new(struct connection *connection, struct folder *folder,
                              const char *token, bool private)
{
    struct greeting greeting = {
        .connection = connection, .folder = folder, .token = token, .private = private};
    return memory_copy(&greeting, sizeof greeting);
}

static void forget_messages(struct greeting *greeting)
{
    json_decref(greeting->hello);
    json_decref(greeting->facts);
    greeting->hello = greeting->facts = NULL;
}

void greeting_free(struct greeting *greeting)
{
    forget_messages(greeting);
    free(greeting);
}

static const char *text_of(const json_t *message, const char *key)
{
    return json_string_value(json_object_get(message, key));
}

static void welcome(struct task *task)
{
    struct greeting *greeting = task->context;
    connection_release(greeting->connection);
    if (task->request.error.code != ERROR_NONE) {
        connection_fail(greeting->connection, greeting->last_id, &task->request.error);
        return;
    }
    json_t *reply = task->request.reply;
    json_t *epoch = json_object_get(reply, "epoch");
    json_t *known = json_object_get(greeting->hello, "epoch");
    served_note_epoch(folder_served(greeting->folder), (uint64_t)json_integer_value(epoch));
    client_start(greeting->admitted.self,
                 (uint64_t)json_integer_value(json_is_integer(known) ? known : epoch));
    json_object_update(reply, greeting->facts);
    connection_reply(greeting->connection, greeting->last_id, json_incref(reply));
    forget_messages(greeting);
}

static json_t *describe_daemon(const struct greeting *greeting)
{
    uint64_t limit = budget_limit(connection_budget(greeting->connection), ACCOUNT_BODIES);
    json_t *facts = json_pack("{si si sb sI}", "version", PROTOCOL_VERSION, "pid", getpid(),
                              "private", greeting->private, "message_limit", (json_int_t)limit);
    if (greeting->token != NULL) {
        struct token_hex proof =
            token_proof(greeting->token, "daemon", greeting->nonce.text, greeting->challenge.text);
        json_object_set_new(facts, "proof", json_string(proof.text));
    }
    return facts;
}

static int check_store_is_open(struct folder *folder, struct error *err)
{
    struct served *served = folder_served(folder);
    if (served == NULL)
        return error_set(err, ERROR_UNSUPPORTED,
                         "this daemon serves the files in %s, for h5writerd.File. For a store of "
                         "chunks, start one with --store FILE",
                         folder_root(folder)->path);
    if (served_store(served) == NULL && !file_clients_are_idle(folder))
        return error_set(err, ERROR_BUSY, "%s is open in an h5py program. Close it there",
                         served_path(served));
    return served_take_back(served, err);
}

static int admit_to_store(struct greeting *greeting, const char *name, struct error *err)
{
    if (check_store_is_open(greeting->folder, err) != 0)
        return -1;
    struct served *served = folder_served(greeting->folder);
    const struct store *store = served_store(served);
    const char *known = text_of(greeting->hello, "store_id");
    uint64_t known_id = 0;
    if (known != NULL && (!text_parse_hex(known, &known_id) || known_id != store_id(store)))
        return error_set(err, ERROR_MISMATCH,
                         "%s is the store %s, but this client was writing to the store %s. Open "
                         "it again to go on with this one",
                         store_path(store), text_hex(store_id(store)).text, known);
    connection_admit(greeting->connection, name);
    greeting->admitted =
        client_recipient(client_new(greeting->connection, served, greeting->client_id, name,
                                    json_is_true(json_object_get(greeting->hello, "observer"))));
    greeting->facts = describe_daemon(greeting);
    json_object_set_new(greeting->facts, "store", text_json(store_path(store)));
    json_object_set_new(greeting->facts, "store_id", json_string(text_hex(store_id(store)).text));
    connection_hold(greeting->connection);
    served_ask(served, OPERATION_HELLO, welcome, greeting);
    return 0;
}

static int admit_to_folder(struct greeting *greeting, const char *name, struct error *err)
{
    struct folder *folder = greeting->folder;
    /* It stops with its last client, so it would not outlast the store that it was started for. */
    if (folder_served(folder) != NULL && greeting->private)
        return error_set(
            err, ERROR_UNSUPPORTED,
            "this is the private daemon of the store %s. For h5writerd.File, start one "
            "without --private",
            folder_root(folder)->path);
    connection_admit(greeting->connection, name);
    greeting->admitted = file_client_new(folder, greeting->connection);
    json_t *reply = describe_daemon(greeting);
    json_object_set_new(reply, "root", text_json(folder_root(folder)->path));
    connection_reply(greeting->connection, greeting->last_id, reply);
    forget_messages(greeting);
    return 0;
}

static int admit(struct greeting *greeting, struct error *err)
{
    const char *name = text_of(greeting->hello, "name");
    if (name == NULL || *name == '\0')
        name = "(unnamed)";
    return json_is_true(json_object_get(greeting->hello, "files"))
               ? admit_to_folder(greeting, name, err)
               : admit_to_store(greeting, name, err);
}

static int hear_hello(struct greeting *greeting, json_t *hello, struct error *err)
{
    const json_t *version = json_object_get(hello, "version");
    if (operation_of(hello) != OPERATION_HELLO || !json_is_integer(version))
        return error_set(err, ERROR_PROTOCOL, "a connection must begin with hello and a version");
    if (json_integer_value(version) != PROTOCOL_VERSION)
        return error_set(err, ERROR_UNSUPPORTED,
                         "the client speaks protocol version %" JSON_INTEGER_FORMAT
                         ", and this daemon version %d. Upgrade the older of the two",
                         json_integer_value(version), PROTOCOL_VERSION);
    if (connection_check_refusal(greeting->connection, err) != 0)
        return -1;
    if (!text_parse_hex(text_of(hello, "client"), &greeting->client_id))
        return error_set(err, ERROR_PROTOCOL, "hello needs 'client', 16 hex digits");
    greeting->hello = json_incref(hello);
    if (greeting->token == NULL)
        return admit(greeting, err);
    if (!token_parse_hex(text_of(hello, "nonce"), &greeting->nonce))
        return error_set(err, ERROR_DENIED,
                         "this daemon needs a token. Give the client the one in its --token-file");
    greeting->challenge = token_nonce();
    connection_reply(greeting->connection, greeting->last_id,
                     json_pack("{ss}", "challenge", greeting->challenge.text));
    return 0;
}

static int hear_proof(struct greeting *greeting, json_t *auth, struct error *err)
{
    if (operation_of(auth) != OPERATION_AUTH ||
        !token_verify(text_of(auth, "proof"), greeting->token, "client", greeting->nonce.text,
                      greeting->challenge.text))
        return error_set(
            err, ERROR_DENIED,
            "the token is wrong. Give the client the one in the daemon's --token-file");
    return admit(greeting, err);
}

struct recipient greeting_hear(struct greeting *greeting, uint64_t id, json_t *message)
{
    assert(loop_is_this_thread() && greeting->admitted.calls == NULL);
    struct error err = {0};
    greeting->last_id = id;
    int result = greeting->hello == NULL ? hear_hello(greeting, message, &err)
                                         : hear_proof(greeting, message, &err);
    if (result != 0)
        connection_fail(greeting->connection, id, &err);
    return greeting->admitted;
}
