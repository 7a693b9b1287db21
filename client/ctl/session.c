#include "client/ctl/session.h"

#include "base/log.h"
#include "base/os/os.h"
#include "base/text.h"
#include "client/ctl/output.h"
#include "proto/owner.h"
#include "proto/token.h"

#include <errno.h>
#include <unistd.h>

const struct command_option daemon_options[] = {
    {"store", "FILE", "The store, whether or not a daemon is serving it", false},
    {"connect", "ADDRESS",
     "A daemon at unix:///PATH, tcp://HOST:PORT or tls://HOST:PORT. For a file under its --root, "
     "add /NAME after a port, or ?file=NAME after a socket.",
     false},
    {"token-file", "FILE", "The token for tcp:// and tls://; by default $H5WRITERD_TOKEN", false},
    {"cafile", "FILE", "Certificates to trust for tls://, in place of the system's", false},
    {"timeout", "SECONDS", "How long to wait for a daemon that is silent; by default 600", false},
    {0},
};

/* A daemon whose backlog is full is running too. */
static bool is_running(const struct runtime_entry *entry)
{
    int fd = os_socket(AF_UNIX, false);
    bool running = os_connect_unix(fd, entry->socket) == 0 || errno == EAGAIN;
    close(fd);
    return running || owner_is_alive(entry->store);
}

static void print_candidate(const struct invocation *call, const struct runtime_entry *entry)
{
    struct buffer line = {0};
    for (char *const *word = call->words; *word != NULL; word++) {
        char *quoted = text_shell_word(*word);
        buffer_printf(&line, " %s", quoted);
        free(quoted);
    }
    char *store = text_shell_word(entry->store);
    output_note("  h5writerctl%s --store %s%s", line.items, store,
                is_running(entry) ? "" : "   # its daemon died");
    free(store);
    vec_free(&line);
}

/* A store that was deleted after its daemon died is nothing to choose from. */
static void forget_deleted_stores(struct runtime_entries *entries)
{
    for (size_t i = entries->count; i-- > 0;) {
        struct runtime_entry *entry = &entries->items[i];
        if (access(entry->store, F_OK) == 0 || (errno != ENOENT && errno != ENOTDIR) ||
            is_running(entry))
            continue;
        runtime_unregister(entry);
        runtime_entry_clear(entry);
        vec_erase(entries, i, 1);
    }
}

static int find_only_daemon(const struct invocation *call, char **target, struct error *err)
{
    struct runtime_entries entries;
    if (runtime_list(&entries, err) != 0)
        return -1;
    forget_deleted_stores(&entries);
    size_t running = 0;
    const char *store = NULL;
    vec_foreach (entry, &entries)
        if (is_running(entry)) {
            running++;
            store = entry->store;
        }
    if (running == 1) {
        *target = memory_string(store);
    } else {
        if (entries.count > 0)
            output_note("The stores to choose from:");
        vec_foreach (entry, &entries)
            print_candidate(call, entry);
        error_format(err, running == 0 ? ERROR_UNAVAILABLE : ERROR_USAGE,
                     "%s running. Name the store's file, or set H5WRITERD_STORE",
                     running == 0 ? "no daemon is" : "several daemons are");
    }
    runtime_entries_clear(&entries);
    return running == 1 ? 0 : -1;
}

int session_target(const struct invocation *call, char **target, struct error *err)
{
    const char *given = option_text(call, "connect");
    if (given != NULL) {
        struct address address;
        char *file = NULL;
        if (address_parse_target(given, &address, &file, err) != 0)
            return -1;
        free(file);
        address_clear(&address);
    } else if ((given = option_text(call, "store")) == NULL) {
        given = getenv("H5WRITERD_STORE");
        if (given == NULL || *given == '\0')
            return find_only_daemon(call, target, err);
    }
    *target = memory_string(given);
    return 0;
}

char *session_command(const struct invocation *call, const char *words)
{
    struct buffer line = {0};
    buffer_printf(&line, "h5writerctl %s", words);
    for (const struct command_option *option = daemon_options; option->name != NULL; option++)
        if (option_given(call, option->name)) {
            char *value = text_shell_word(option_text(call, option->name));
            buffer_printf(&line, " --%s %s", option->name, value);
            free(value);
        }
    return line.items;
}

static void print_notice(void *context, const char *text)
{
    (void)context;
    log_line("%s", text);
}

static int connect_to(const struct invocation *call, const char *target, enum session_mode mode,
                      h5writer **client, struct error *err)
{
    static const enum launch_mode launch_modes[] = {[SESSION_RUNNING] = LAUNCH_NEVER,
                                                    [SESSION_START] = LAUNCH_EXISTING,
                                                    [SESSION_CREATE] = LAUNCH_CREATE,
                                                    [SESSION_QUIET] = LAUNCH_NEVER,
                                                    [SESSION_FOLDER] = LAUNCH_NEVER};
    const char *token_file = option_text(call, "token-file");
    char *token = NULL;
    uint64_t timeout = 600;
    if (option_number(call, "timeout", &timeout, err) != 0 ||
        (token_file != NULL && token_load(token_file, &token, err) != 0))
        return -1;
    struct peer_options options = {.target = target,
                                   .launch = launch_modes[mode],
                                   .token = token,
                                   .cafile = option_text(call, "cafile"),
                                   .name = "h5writerctl",
                                   .language = "shell",
                                   .observer = mode != SESSION_CREATE,
                                   .files = mode == SESSION_FOLDER,
                                   .timeout = (double)MAX(timeout, 1)};
    h5writer_options callbacks = {.on_notice = mode != SESSION_QUIET ? print_notice : NULL};
    int result = client_open(&options, &callbacks, client, err);
    token_free(token);
    return result;
}

int session_open(const struct invocation *call, const char *path, enum session_mode mode,
                 h5writer **client, struct error *err)
{
    char *chosen = NULL;
    if (path == NULL && session_target(call, &chosen, err) != 0)
        return -1;
    int result = connect_to(call, path != NULL ? path : chosen, mode, client, err);
    free(chosen);
    return result;
}

int session_open_for_files(const struct invocation *call, h5writer **client, struct error *err)
{
    bool turned_away =
        err->code == ERROR_UNSUPPORTED || err->code == ERROR_BUSY || err->code == ERROR_REFUSED;
    struct error ignored = {0};
    int result = turned_away ? session_open(call, NULL, SESSION_FOLDER, client, &ignored) : -1;
    error_clear(result == 0 ? err : &ignored);
    return result;
}

void session_close(h5writer *client)
{
    if (client == NULL)
        return;
    const struct peer *peer = client_peer(client);
    struct error err = {0};
    if (peer_is_observed(peer) && !peer_is_private(peer) && !peer_is_shared(peer))
        client_free(client);
    else if (client_close(client, &err) != 0)
        log_line("%s", err.message);
    error_clear(&err);
}

int session_ask(const struct invocation *call, json_t *request, json_t **reply, struct error *err)
{
    h5writer *client = NULL;
    if (session_open(call, NULL, SESSION_START, &client, err) != 0) {
        json_decref(request);
        return -1;
    }
    int result = client_call(client, request, reply, err);
    session_close(client);
    return result;
}

int session_run(const struct invocation *call, json_t *request, void (*print)(const json_t *reply),
                struct error *err)
{
    json_t *reply = NULL;
    if (session_ask(call, request, &reply, err) != 0)
        return -1;
    output_result(reply, call->json, print);
    json_decref(reply);
    return 0;
}
