/* h5writerd: serves a store, or a folder. */
#include "base/log.h"
#include "base/os/os.h"
#include "base/ownership.h"
#include "config.h"
#include "daemon/adopt/adopt.h"
#include "daemon/api/names.h"
#include "daemon/journal/recovery.h"
#include "daemon/logs.h"
#include "daemon/options.h"
#include "daemon/server/server.h"
#include "daemon/server/service.h"
#include "proto/owner.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static void move_descriptor(int from, int to)
{
    if (from != to) {
        dup2(from, to);
        close(from);
    }
}

static int redirect_to_null(int fd, struct error *err)
{
    int opened = open("/dev/null", O_RDWR);
    if (opened < 0)
        return error_set(err, ERROR_REFUSED, "cannot open /dev/null: %s", strerror(errno));
    move_descriptor(opened, fd);
    return 0;
}

/* If a standard stream is closed, the store could get its number, and our log lines with it. */
static int fill_standard_streams(struct error *err)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && redirect_to_null(fd, err) != 0)
            return -1;
    return 0;
}

/* A private daemon may outlive its parent, whose pipes it must not hold open. */
static int leave_parent(const struct runtime_entry *entry, struct error *err)
{
    os_close_from(STDERR_FILENO + 1);
    int log = logs_open(entry, err);
    if (log < 0)
        return -1;
    move_descriptor(log, STDERR_FILENO);
    return redirect_to_null(STDIN_FILENO, err);
}

static void name_owner(const char *store, struct error *err)
{
    char *owner = owner_describe(store);
    if (owner != NULL && strstr(err->message, owner) == NULL)
        error_suffix(err, "%s", owner);
    free(owner);
}

/* What all the files of the daemon share. */
struct shared {
    const struct options *options;
    struct io *io;
    struct workers *workers;
    struct pool *pool;
};

static int open_store(const struct shared *shared, const char *path, struct store_wish wish,
                      bool repair, struct store **store, struct error *err)
{
    struct store_options wanted = {
        .path = path,
        .io = shared->io,
        .workers = shared->workers,
        .pool = shared->pool,
        .create = wish.create,
        .overwrite = wish.overwrite,
        .repair = repair,
        .identify = adopt_identify,
        .adopt = adopt_file,
    };
    return api_open(&wanted, adopt_check, store, err);
}

static int open_first_store(const struct shared *shared, struct store **store, struct error *err)
{
    const struct options *options = shared->options;
    struct store_wish wish = {.create = !options->no_create, .overwrite = options->overwrite};
    service_status("Opening the store, and recovering it if need be");
    service_expect_delay(true);
    int result = open_store(shared, options->store, wish, options->repair, store, err);
    service_expect_delay(false);
    return result;
}

/* With --store it is the command line that says what may be done, and not a client. */
static int open_for_client(void *context, const char *path, struct store_wish wish,
                           struct store **store, struct error *err)
{
    const struct shared *shared = context;
    if (shared->options->store != NULL)
        wish = (struct store_wish){.create = !shared->options->no_create};
    if (open_store(shared, path, wish, false, store, err) == 0)
        return 0;
    if (err->code == ERROR_BUSY)
        name_owner(path, err);
    return -1;
}

static int finish_journal(const char *path, struct error *err)
{
    if (!recovery_finds_sidecar(service_io(), path, JOURNAL_SUFFIX))
        return 0;
    service_expect_delay(true);
    int result = recovery_clear(service_io(), path, false, err);
    service_expect_delay(false);
    return result;
}

/* Such a file is no store, and yet is served again, so that the daemon can simply be restarted. */
static bool starts_out_lent(const struct options *options, const char *path)
{
    return !options->server.private && !options->overwrite && names_was_lent(io_system(), path);
}

static void announce(const struct server *server, const char *store, bool private)
{
    char *addresses = server_addresses(server);
    ownership_set_addresses(addresses);
    log_line("serving %s as pid %d on %s", store, getpid(), addresses);
    printf("ready %s\n", addresses);
    fflush(stdout);
    free(addresses);
    struct error ignored = {0};
    if (private)
        redirect_to_null(STDOUT_FILENO, &ignored);
    error_clear(&ignored);
}

static int start_store(const struct options *options, const struct runtime_entry *entry,
                       struct shared *shared, struct server *server, struct error *err)
{
    if (workers_start(shared->workers, err) != 0)
        return error_wrap(err, "%s", entry->store);
    /* A bad address must not leave a new store behind. But for a store that exists, the better
     * error is that another daemon has it, and not that this daemon has the port too. */
    if (access(entry->store, F_OK) != 0 && server_listen(server, err) != 0)
        return -1;
    struct store *store = NULL;
    int result = starts_out_lent(options, entry->store) ? finish_journal(entry->store, err)
                                                        : open_first_store(shared, &store, err);
    if (result != 0) {
        if (err->code == ERROR_BUSY)
            name_owner(entry->store, err);
        return -1;
    }
    return server_start(server, store, (struct store_opener){open_for_client, shared}, entry, err);
}

static int start_folder(const struct options *options, const struct runtime_entry *entry,
                        struct shared *shared, struct server *server, struct error *err)
{
    os_share_heaps();
    pool_ration(shared->pool);
    /* A private one opens no store. */
    if (!options->server.private && workers_start(shared->workers, err) != 0)
        return error_wrap(err, "%s", entry->store);
    return server_start_folder(server, (struct store_opener){open_for_client, shared}, entry, err);
}

static int serve(const struct options *options, const struct runtime_entry *entry,
                 struct shared *shared, struct server *server, struct error *err)
{
    if ((options->root != NULL ? start_folder(options, entry, shared, server, err)
                               : start_store(options, entry, shared, server, err)) != 0)
        return -1;
    announce(server, entry->store, options->server.private);
    return server_run(server, err);
}

static int locate(const struct options *options, struct runtime_entry *entry, struct error *err)
{
    return options->root != NULL ? runtime_locate_folder(options->root, getpid(), entry, err)
                                 : runtime_locate(options->store, entry, err);
}

static int run(const struct options *options, struct error *err)
{
    struct runtime_entry entry;
    if (fill_standard_streams(err) != 0 || locate(options, &entry, err) != 0)
        return -1;
    int result = options->server.private ? leave_parent(&entry, err) : 0;
    if (result == 0) {
        struct shared shared = {options, service_io(), workers_new(),
                                pool_new(options->server.memory)};
        struct server *server = NULL;
        result = server_new(&options->server, &server, err);
        if (result == 0)
            result = serve(options, &entry, &shared, server, err);
        server_free(server);
        workers_free(shared.workers);
        pool_free(shared.pool);
    }
    if (options->server.private)
        logs_prune(&entry);
    runtime_entry_clear(&entry);
    return result;
}

static void report(const struct error *err, bool private)
{
    log_line("%s", err->message);
    service_status(err->message);
    if (private) {
        json_t *json = error_to_json(err);
        json_dumpf(json, stdout, JSON_COMPACT);
        putchar('\n');
        json_decref(json);
    }
}

static void *allocate_for_json(size_t size)
{
    return memory_resize(NULL, size);
}

int main(int argc, char **argv)
{
    signal(SIGPIPE, SIG_IGN);
    signal(SIGIO, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);

    /* jansson would take a failed allocation for malformed input, or leave a value out. */
    json_set_alloc_funcs(allocate_for_json, free);
    child_main(argc, argv, (const struct child_job *[]){ADOPT_JOBS, NULL});

    struct options options;
    struct error err = {0};
    int result = options_parse(argc, argv, &options, &err);
    if (options.server.private)
        service_disown();
    if (result == 0 && options.help)
        fputs(options_help, stdout);
    else if (result == 0 && options.version)
        printf("h5writerd %s (protocol %d)\n", PACKAGE_VERSION, PROTOCOL_VERSION);
    else if (result != 0 || run(&options, &err) != 0)
        report(&err, options.server.private);

    int status = error_exit_status(err.code);
    error_clear(&err);
    options_clear(&options);
    return status;
}
