#include "daemon/server/custody.h"

#include "base/log.h"
#include "base/ownership.h"
#include "base/text.h"
#include "daemon/api/api.h"
#include "daemon/server/listeners.h"
#include "proto/owner.h"

#include <errno.h>

struct custody {
    const struct commons *commons;
    const char *path;
    const struct runtime_entry *entry; /* NULL while the file has no names in the runtime folder */
    struct runtime_entry own_entry;    /* under a --root, as are the listeners */
    struct listeners *listeners;
};

struct custody *custody_new(const struct commons *commons, const char *path,
                            const struct runtime_entry *entry)
{
    struct custody custody = {.commons = commons, .path = path, .entry = entry};
    return memory_copy(&custody, sizeof custody);
}

static void forget_own_socket(struct custody *custody)
{
    if (custody->listeners != NULL)
        listeners_free(custody->listeners);
    runtime_entry_clear(&custody->own_entry);
    custody->listeners = NULL;
    custody->entry = NULL;
}

void custody_free(struct custody *custody)
{
    forget_own_socket(custody);
    free(custody);
}

static const char *name_of(const struct custody *custody)
{
    return names_of_path(&custody->commons->root, custody->path);
}

static void on_accepted(void *context, enum listener_kind kind, int fd)
{
    assert(kind == LISTEN_UNIX);
    const struct custody *custody = context;
    custody->commons->accept(custody->commons->accept_context, name_of(custody), fd);
}

static void bind_own_socket(struct custody *custody)
{
    forget_own_socket(custody);
    custody->listeners = listeners_new(custody->commons->options, on_accepted, custody);
    struct error err = {0};
    if (runtime_locate(custody->path, &custody->own_entry, &err) == 0 &&
        listeners_bind_runtime(custody->listeners, custody->own_entry.socket, true, &err) == 0)
        custody->entry = &custody->own_entry;
    else
        log_line("%s. %s is served only by its address", err.message, custody->path);
    error_clear(&err);
}

/* The daemon's addresses with the file's name, and then its own socket. The caller frees them. */
static char *addresses_under_root(const struct custody *custody)
{
    struct buffer text = {0};
    for (const char *at = custody->commons->addresses; *at != '\0'; at += strspn(at, " ")) {
        char *word = text_format("%.*s", (int)strcspn(at, " "), at);
        at += strlen(word);
        struct address address = {0};
        struct error ignored = {0};
        if (address_parse(word, &address, &ignored) == 0) { /* or it is the URL of the metrics */
            char *target = address_format_target(&address, name_of(custody));
            buffer_printf(&text, "%s%s", text.count > 0 ? " " : "", target);
            free(target);
        }
        address_clear(&address);
        error_clear(&ignored);
        free(word);
    }
    char *own = listeners_addresses(custody->listeners);
    if (own != NULL)
        buffer_printf(&text, " %s", own);
    free(own);
    return text.items;
}

/* A full disk or a read-only folder must not keep a store from being served. Clients on this
 * machine can do without either file. */
void custody_announce(struct custody *custody, bool lent)
{
    const struct commons *commons = custody->commons;
    char *addresses =
        commons->root.is_file ? memory_string(commons->addresses) : addresses_under_root(custody);
    struct error err = {0};
    if (custody->entry != NULL && runtime_register(custody->entry, &err) != 0)
        log_line("%s. h5writerctl will need --store to find this daemon", err.message);
    if (ownership_announce(custody->path, addresses, lent, &err) != 0)
        log_line("%s. The store is served without a record of its owner", err.message);
    error_clear(&err);
    free(addresses);
}

static int check_wish(const struct custody *custody, struct store_wish wish, struct error *err)
{
    const struct root *root = &custody->commons->root;
    /* Its client would take "there is no store" for a reason to wait. */
    if (wish.known && root->io->stat_path(root->io, custody->path, &(struct io_stat){0}) == -ENOENT)
        return error_set(err, ERROR_MISMATCH,
                         "%s was deleted or moved while it was open. If it was moved, move its "
                         "manifest too and open it by its new name",
                         custody->path);
    return names_check_store(root, custody->path, wish.overwrite, err);
}

int custody_open(struct custody *custody, struct store_wish wish, struct store **store,
                 struct error *err)
{
    const struct commons *commons = custody->commons;
    bool under_root = !commons->root.is_file;
    if ((under_root && check_wish(custody, wish, err) != 0) ||
        commons->opener.open(commons->opener.context, custody->path, wish, store, err) != 0)
        return -1;
    if (under_root)
        bind_own_socket(custody);
    custody_announce(custody, false);
    return 0;
}

static int close_store(const struct custody *custody, struct store *store, struct link *finished,
                       struct error *err)
{
    if (api_close(store, finished, err) == 0)
        return 0;
    if (err->code == ERROR_NO_SPACE) {
        char *word = text_shell_word(custody->path);
        error_suffix(err,
                     "Every commit is safe, but the file may not show them all. Free some space, "
                     "then %s again or run `h5writerctl resume --store %s`",
                     custody->commons->root.is_file ? "start the daemon" : "open it", word);
        free(word);
    }
    return -1;
}

/* Another daemon may have taken the store meanwhile, and with it our names. */
static void close_lent(const struct custody *custody)
{
    if (owner_is_alive(custody->path))
        return;
    if (!names_was_lent(io_system(), custody->path)) /* or else the record tells the next start */
        ownership_retract(custody->path);
    runtime_unregister(custody->entry);
}

int custody_close(struct custody *custody, struct store *store, struct link *finished,
                  struct error *err)
{
    if (store == NULL) {
        close_lent(custody);
        return 0;
    }
    /* Our record and our names in the runtime folder go while we still hold the lock. Afterwards
     * they could be the next daemon's. The marker is the same for both, so it is safe to put back.
     */
    ownership_retract(custody->path);
    if (custody->entry != NULL)
        runtime_unregister(custody->entry);
    if (close_store(custody, store, finished, err) == 0)
        return 0;
    struct error ignored = {0};
    if (custody->entry != NULL)
        runtime_register(custody->entry, &ignored);
    error_clear(&ignored);
    return -1;
}

int custody_lend(struct custody *custody, struct store *store, struct link *finished,
                 struct error *err)
{
    if (close_store(custody, store, finished, err) != 0)
        return -1;
    custody_announce(custody, true);
    return 0;
}

void custody_accept(struct custody *custody)
{
    if (custody->listeners != NULL && custody->entry != NULL)
        listeners_accept(custody->listeners, custody->commons->loop);
}

void custody_stop_accepting(struct custody *custody)
{
    assert(loop_is_this_thread());
    if (custody->listeners != NULL)
        listeners_close(custody->listeners);
}
