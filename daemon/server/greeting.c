#include "daemon/server/greeting.h"

#include "base/text.h"
#include "proto/token.h"

#include <unistd.h>

struct greeting {
    struct connection *connection;
    struct folder *folder;
    const char *token;
    struct buffer file; /* the name that it has given or come by, or none */
    struct visit visit;
    struct served *served;

    json_t *hello; /* from its arrival until the welcome */
    struct token_hex nonce, challenge;
    uint64_t client_id;
    struct recipient admitted;
    uint64_t last_id; /* of the request that the welcome answers */
    json_t *facts;    /* for the welcome, gathered while the store is surely open */
};

struct greeting *greeting_new(struct connection *connection, struct folder *folder,
                              const char *token, const char *file)
{
    struct greeting *greeting = memory_zeroed(sizeof *greeting);
    *greeting = (struct greeting){.connection = connection, .folder = folder, .token = token};
    list_init(&greeting->visit.link);
    if (file != NULL)
        buffer_add(&greeting->file, file, strlen(file));
    return greeting;
}

void greeting_end(struct greeting *greeting)
{
    visit_end(&greeting->visit);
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
    vec_free(&greeting->file);
    free(greeting);
}

static const char *text_of(const json_t *message, const char *key)
{
    return json_string_value(json_object_get(message, key));
}

static bool says(const struct greeting *greeting, const char *key)
{
    return json_is_true(json_object_get(greeting->hello, key));
}

static const char *client_name(const struct greeting *greeting)
{
    const char *name = text_of(greeting->hello, "name");
    return name != NULL && *name != '\0' ? name : "(unnamed)";
}

/* A language of a later release gets the commands, which every user has. */
static enum language client_language(const struct greeting *greeting)
{
    const char *name = text_of(greeting->hello, "language");
    if (name == NULL || strcmp(name, "python") == 0)
        return LANGUAGE_PYTHON;
    return strcmp(name, "c") == 0 ? LANGUAGE_C : LANGUAGE_SHELL;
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
    served_note_epoch(greeting->served, (uint64_t)json_integer_value(epoch));
    client_start(greeting->admitted.self,
                 (uint64_t)json_integer_value(json_is_integer(known) ? known : epoch));
    json_object_update(reply, greeting->facts);
    connection_welcome(greeting->connection, greeting->last_id, json_incref(reply));
    forget_messages(greeting);
}

static json_t *describe_daemon(const struct greeting *greeting)
{
    uint64_t limit = budget_limit(connection_budget(greeting->connection), ACCOUNT_BODIES);
    json_t *facts =
        json_pack("{si si si sb sI}", "version", PROTOCOL_VERSION, "revision", PROTOCOL_REVISION,
                  "pid", getpid(), "private", folder_commons(greeting->folder)->options->private,
                  "message_limit", (json_int_t)limit);
    /* An earlier release ignores the name, and so this is how a client knows that it was heeded. */
    if (json_object_get(greeting->hello, "file") != NULL)
        json_object_set(facts, "file", json_object_get(greeting->hello, "file"));
    if (greeting->token != NULL) {
        struct token_hex proof =
            token_proof(greeting->token, "daemon", greeting->nonce.text, greeting->challenge.text);
        json_object_set_new(facts, "proof", json_string(proof.text));
    }
    return facts;
}

static int check_same_store(const struct greeting *greeting, const struct store *store,
                            struct error *err)
{
    const char *known = text_of(greeting->hello, "store_id");
    uint64_t known_id = 0;
    if (known == NULL || (text_parse_hex(known, &known_id) && known_id == store_id(store)))
        return 0;
    return error_set(err, ERROR_MISMATCH,
                     "%s is the store %s, but this client was writing to the store %s. Open it "
                     "again to go on with this one",
                     store_path(store), text_hex(store_id(store)).text, known);
}

static void join_store(struct greeting *greeting, struct served *served)
{
    const struct store *store = served_store(served);
    const struct root *root = &folder_commons(greeting->folder)->root;
    greeting->served = served;
    client_join(greeting->admitted.self, served, client_name(greeting), says(greeting, "observer"));
    greeting->facts = describe_daemon(greeting);
    json_object_set_new(greeting->facts, "store", text_json(store_path(store)));
    json_object_set_new(greeting->facts, "store_id", json_string(text_hex(store_id(store)).text));
    if (!root->is_file)
        json_object_set_new(greeting->facts, "folder", text_json(root->path));
    connection_hold(greeting->connection);
    served_ask(served, OPERATION_HELLO, welcome, greeting);
}

static void welcome_to_folder(struct greeting *greeting)
{
    json_t *reply = describe_daemon(greeting);
    json_object_set_new(reply, "root", text_json(folder_commons(greeting->folder)->root.path));
    connection_welcome(greeting->connection, greeting->last_id, reply);
    forget_messages(greeting);
}

static void on_visit(struct visit *visit, struct served *served, struct error *refusal)
{
    struct greeting *greeting = MEMBER_OF(visit, struct greeting, visit);
    struct error err = {0};
    if (served == NULL) {
        connection_fail(greeting->connection, greeting->last_id, refusal);
    } else if (visit->kind == VISIT_LOOK) {
        file_client_start(greeting->admitted.self, served_path(served));
        welcome_to_folder(greeting);
    } else if (check_same_store(greeting, served_store(served), &err) != 0) {
        connection_fail(greeting->connection, greeting->last_id, &err);
    } else {
        join_store(greeting, served);
    }
}

static void begin_visit(struct greeting *greeting, enum visit_kind kind)
{
    bool known = text_of(greeting->hello, "store_id") != NULL;
    greeting->visit = (struct visit){.kind = kind,
                                     .wish = {.create = says(greeting, "create") && !known,
                                              .overwrite = says(greeting, "overwrite") && !known,
                                              .known = known},
                                     .connection = greeting->connection,
                                     .answer = on_visit};
    folder_visit(greeting->folder, &greeting->file, &greeting->visit);
}

/* A private daemon stops with its last client, so it serves only the way that it was started for.
 * And one with --root confines nobody. */
static int check_private(const struct greeting *greeting, struct error *err)
{
    const struct commons *commons = folder_commons(greeting->folder);
    if (!commons->options->private || says(greeting, "files") != commons->root.is_file)
        return 0;
    if (commons->root.is_file)
        return error_set(
            err, ERROR_UNSUPPORTED,
            "this is the private daemon of the store %s. For h5writerd.File, start one "
            "without --private",
            commons->root.path);
    return error_set(err, ERROR_UNSUPPORTED,
                     "this is the private daemon of an h5py program. For a store of chunks, open "
                     "its path");
}

static int read_file_name(struct greeting *greeting, struct error *err)
{
    const struct root *root = &folder_commons(greeting->folder)->root;
    const json_t *file = json_object_get(greeting->hello, "file");
    if (file != NULL && !text_parse_base64(file, &greeting->file))
        return error_set(err, ERROR_PROTOCOL, "the 'file' of hello must be in base64");
    if (greeting->file.count > 0 || root->is_file || says(greeting, "files"))
        return 0;
    return error_set(err, ERROR_UNSUPPORTED,
                     "this daemon serves the folder %s, so the address must name a file in it, as "
                     "tcp://host:port/run1/x.h5 and unix:///path/to.sock?file=run1/x.h5 do. A "
                     "client of an earlier release cannot, and needs a daemon with --store FILE",
                     root->path);
}

/* The peer is admitted before its file is open, so that the wait is not held against it. */
static int admit(struct greeting *greeting, struct error *err)
{
    if (check_private(greeting, err) != 0 || read_file_name(greeting, err) != 0)
        return -1;
    connection_admit(greeting->connection, client_name(greeting));
    if (!says(greeting, "files")) {
        greeting->admitted = client_recipient(
            client_new(greeting->connection, greeting->client_id, client_language(greeting)));
        begin_visit(greeting, VISIT_STORE);
        return 0;
    }
    greeting->admitted = file_client_new(greeting->folder, greeting->connection);
    if (greeting->file.count > 0) {
        begin_visit(greeting, VISIT_LOOK);
    } else {
        file_client_start(greeting->admitted.self, NULL);
        welcome_to_folder(greeting);
    }
    return 0;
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
