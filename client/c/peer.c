#include "client/c/peer.h"

#include "base/clock.h"
#include "base/text.h"
#include "proto/token.h"

#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#define GREETING_SECONDS 30.0
/* How long the owner of a store may have no marker before we take it for one that we cannot
 * reach, such as another user's daemon. A daemon has none while it starts. */
#define UNMARKED_SECONDS 10.0

struct peer {
    char *label;                /* for messages */
    struct address address;     /* only its kind, if the target is a path */
    struct runtime_entry entry; /* zeroed unless the target is a path */
    enum launch_mode launch;
    bool launched; /* we started the daemon */
    dev_t device;  /* of a store that we reach by its path, when it was last there */
    char *token;
    char *cafile;
    double timeout;
    json_t *hello;               /* with the store and epoch that we know, once we do */
    json_t *welcome;             /* the latest */
    const char *revised_feature; /* one in use that needs revision 1, or NULL */
};

static json_t *producer_name(const char *given)
{
    if (given != NULL)
        return text_json(given);
    char host[_POSIX_HOST_NAME_MAX + 1] = {0};
    (void)gethostname(host, _POSIX_HOST_NAME_MAX);
    char *name = text_format("%s:%d", host, getpid());
    json_t *json = text_json(name);
    free(name);
    return json;
}

static void name_file(struct peer *peer, const char *file, enum launch_mode mode)
{
    json_object_update_new(peer->hello,
                           json_pack("{so sb sb}", "file", text_base64_json(file, strlen(file)),
                                     "create", mode == LAUNCH_CREATE || mode == LAUNCH_OVERWRITE,
                                     "overwrite", mode == LAUNCH_OVERWRITE));
}

static int locate(struct peer *peer, const struct peer_options *options, struct error *err)
{
    if (!address_has_scheme(options->target)) {
        if (runtime_locate(options->target, &peer->entry, err) != 0)
            return -1;
        peer->address.kind = ADDRESS_UNIX;
        peer->launch = options->launch;
        return 0;
    }
    char *file = NULL;
    if (address_parse_target(options->target, &peer->address, &file, err) != 0)
        return -1;
    if (file != NULL)
        name_file(peer, file, options->launch);
    free(file);
    if (peer->address.kind == ADDRESS_UNIX)
        return 0;
    if ((options->token != NULL ? token_parse(options->token, &peer->token, err)
                                : token_load(NULL, &peer->token, err)) != 0)
        return -1;
    if (peer->token == NULL)
        return error_set(err, ERROR_DENIED,
                         "%s needs the daemon's token. Give one, or set H5WRITERD_TOKEN",
                         options->target);
    return 0;
}

struct peer *peer_new(const struct peer_options *options, struct error *err)
{
    struct peer *peer = memory_zeroed(sizeof *peer);
    *peer = (struct peer){.label = memory_string(options->target),
                          .cafile = options->cafile != NULL ? memory_string(options->cafile) : NULL,
                          .timeout = options->timeout,
                          .hello = json_pack("{ss si ss# so sb}", "op", "hello", "version",
                                             PROTOCOL_VERSION, "client", token_nonce().text, 16,
                                             "name", producer_name(options->name), "observer",
                                             options->observer)};
    json_object_set_new(peer->hello, "language",
                        json_string(options->language != NULL ? options->language : "c"));
    if (options->files)
        json_object_set_new(peer->hello, "files", json_true());
    if (locate(peer, options, err) == 0)
        return peer;
    peer_free(peer);
    return NULL;
}

void peer_free(struct peer *peer)
{
    free(peer->label);
    address_clear(&peer->address);
    runtime_entry_clear(&peer->entry);
    token_free(peer->token);
    free(peer->cafile);
    json_decref(peer->hello);
    json_decref(peer->welcome);
    free(peer);
}

void peer_set_epoch(struct peer *peer, json_t *epoch)
{
    json_object_set(peer->hello, "epoch", epoch);
}

static int check_revision(const json_t *welcome, const char *feature, struct error *err)
{
    if (feature == NULL || json_integer_value(json_object_get(welcome, "revision")) >= 1)
        return 0;
    return error_set(
        err, ERROR_UNSUPPORTED,
        "the daemon is of an earlier release, which cannot %s. Upgrade h5writerd, and restart it",
        feature);
}

int peer_require_revision(struct peer *peer, const char *feature, struct error *err)
{
    if (check_revision(peer->welcome, feature, err) != 0)
        return error_wrap(err, "%s", peer->label);
    peer->revised_feature = feature;
    return 0;
}

const char *peer_label(const struct peer *peer)
{
    return peer->label;
}

const json_t *peer_welcome(const struct peer *peer)
{
    return peer->welcome;
}

bool peer_is_local(const struct peer *peer)
{
    return peer->address.kind == ADDRESS_UNIX;
}

bool peer_was_launched(const struct peer *peer)
{
    return peer->launched;
}

bool peer_is_observed(const struct peer *peer)
{
    return json_is_true(json_object_get(peer->hello, "observer"));
}

bool peer_is_private(const struct peer *peer)
{
    return json_is_true(json_object_get(peer->welcome, "private"));
}

bool peer_is_shared(const struct peer *peer)
{
    return json_object_get(peer->welcome, "folder") != NULL;
}

static bool has_shared_disk(const struct peer *peer)
{
    return json_is_true(json_object_get(peer->welcome, "shared_disk"));
}

bool peer_outlasts_storage(const struct peer *peer)
{
    return peer->entry.store != NULL && peer->launch != LAUNCH_NEVER && has_shared_disk(peer) &&
           (peer_is_private(peer) || peer_is_shared(peer));
}

static bool names_file(const struct peer *peer)
{
    return json_object_get(peer->hello, "file") != NULL;
}

/* Replaces `*answer`. */
static int exchange(struct channel *channel, const json_t *message, json_t **answer,
                    struct error *err)
{
    struct reply reply;
    frame_add_message(channel_output(channel), UNCOUNTED_ID, message, NULL, 0);
    if (channel_receive(channel, true, &reply, err) < 0) {
        if (err->code == ERROR_UNKNOWN)
            err->code = ERROR_UNAVAILABLE;
        return -1;
    }
    json_decref(*answer);
    *answer = reply.message;
    if (json_object_get(*answer, "event") != NULL)
        return error_set(err, ERROR_UNAVAILABLE, "the daemon is stopping");
    return error_from_json(*answer, err);
}

static int authenticate(struct peer *peer, struct channel *channel, json_t **answer,
                        struct error *err)
{
    struct token_hex nonce = token_nonce();
    struct token_hex challenge;
    json_object_set_new(peer->hello, "nonce", json_string(nonce.text));
    if (exchange(channel, peer->hello, answer, err) != 0) {
        bool never_greeted = err->code == ERROR_UNAVAILABLE && peer->welcome == NULL;
        if (never_greeted && peer->address.kind == ADDRESS_TCP)
            error_suffix(err, "If that port is encrypted, use tls://");
        return -1;
    }
    if (!token_parse_hex(json_string_value(json_object_get(*answer, "challenge")), &challenge))
        return error_set(err, ERROR_DENIED, "the peer did not ask for the token");
    json_t *auth = json_pack("{ss ss}", "op", "auth", "proof",
                             token_proof(peer->token, "client", nonce.text, challenge.text).text);
    int result = exchange(channel, auth, answer, err);
    json_decref(auth);
    if (result == 0 && !token_verify(json_string_value(json_object_get(*answer, "proof")),
                                     peer->token, "daemon", nonce.text, challenge.text))
        return error_set(err, ERROR_DENIED, "the peer does not know the token");
    return result;
}

static int greet(struct peer *peer, struct channel *channel, struct error *err)
{
    json_t *welcome = NULL;
    int result = peer->token != NULL ? authenticate(peer, channel, &welcome, err)
                                     : exchange(channel, peer->hello, &welcome, err);
    const char *served = json_object_get(peer->hello, "files") != NULL ? "root" : "store_id";
    if (result == 0 && !json_is_string(json_object_get(welcome, served)))
        result = error_set(err, ERROR_PROTOCOL, "the peer's greeting names no store");
    if (result == 0 && names_file(peer) &&
        !json_equal(json_object_get(welcome, "file"), json_object_get(peer->hello, "file")))
        result = error_set(err, ERROR_UNSUPPORTED,
                           "the daemon is of an earlier release, which takes no name of a file. "
                           "Upgrade it, or leave the name out to use its one store");
    if (result != 0 || check_revision(welcome, peer->revised_feature, err) != 0) {
        json_decref(welcome);
        return -1;
    }
    if (peer->welcome == NULL) {
        json_object_set(peer->hello, "store_id", json_object_get(welcome, "store_id"));
        peer_set_epoch(peer, json_object_get(welcome, "epoch"));
    }
    json_decref(peer->welcome);
    peer->welcome = welcome;
    return 0;
}

static int reach(struct peer *peer, struct channel **channel, struct error *err)
{
    *channel = NULL;
    /* A stalled disk holds up the greeting. A producer that comes back tries again and again, but a
     * new one has only this try. So has an observer whose file may have to be recovered first. */
    bool only_try = peer->welcome == NULL && (!peer_is_observed(peer) || names_file(peer));
    double timeout = only_try ? peer->timeout : MIN(peer->timeout, GREETING_SECONDS);
    int result = peer->entry.store != NULL
                     ? channel_open_store(&peer->entry, timeout, channel, err)
                     : channel_open(&peer->address, peer->cafile, timeout, channel, err);
    if (result != 0 || greet(peer, *channel, err) != 0) {
        channel_close(*channel);
        *channel = NULL;
        return error_wrap(err, "%s", peer->label);
    }
    channel_set_timeout(*channel, peer->timeout);
    struct stat store;
    if (peer->entry.store != NULL && stat(peer->entry.store, &store) == 0)
        peer->device = store.st_dev;
    return 0;
}

/* Another client may be starting the daemon too, or it may be on its way out. */
static int reach_or_launch(struct peer *peer, enum launch_mode mode, struct channel **channel,
                           struct error *err)
{
    double began = clock_now();
    double marked = began;
    while (reach(peer, channel, err) != 0) {
        if (err->code != ERROR_UNAVAILABLE || clock_now() - began > peer->timeout)
            return -1;
        peer->launched = launch_daemon(&peer->entry, mode, peer->timeout, err) == 0;
        if (peer->launched)
            continue;
        if (access(peer->entry.marker, F_OK) == 0 && access(peer->entry.socket, F_OK) == 0)
            marked = clock_now();
        if (err->code != ERROR_BUSY || clock_now() - marked > UNMARKED_SECONDS)
            return -1;
        clock_pause(MIN(0.01 + (clock_now() - began) / 4, 1));
    }
    error_clear(err);
    return 0;
}

/* Whether the nearest folder that is left of the store's path is on the store's file system. */
static bool has_its_file_system(const struct peer *peer)
{
    struct stat folder = {0};
    char *path = memory_string(peer->entry.store);
    for (char *slash; stat(*path != '\0' ? path : "/", &folder) != 0 && errno == ENOENT &&
                      (slash = strrchr(path, '/')) != NULL;)
        *slash = '\0';
    free(path);
    return folder.st_dev == peer->device;
}

static int check_store_is_there(const struct peer *peer, struct error *err)
{
    if (access(peer->entry.store, F_OK) == 0)
        return 0;
    bool is_absent = errno == ENOENT;
    if (has_shared_disk(peer) && !(is_absent && has_its_file_system(peer)))
        return error_set(err, ERROR_UNAVAILABLE, "%s: its file system is out of reach",
                         peer->label);
    if (is_absent)
        return error_set(err, ERROR_MISMATCH, "%s was deleted or moved while it was open",
                         peer->label);
    return 0;
}

int peer_connect(struct peer *peer, struct channel **channel, struct error *err)
{
    if (peer->launch == LAUNCH_NEVER)
        return reach(peer, channel, err);
    if (peer->welcome == NULL)
        return reach_or_launch(peer, peer->launch, channel, err);
    if (check_store_is_there(peer, err) != 0)
        return -1;
    /* A private daemon would take the store from one that its owner is about to restart. One
     * with --root does not open the store again for a client that knows only its path. */
    return peer_is_private(peer) || peer_is_shared(peer)
               ? reach_or_launch(peer, LAUNCH_EXISTING, channel, err)
               : reach(peer, channel, err);
}
