/* h5writerd: opens a store and serves it. */
#include "config.h"
#include "daemon/options.h"
#include "daemon/rescue/adopt.h"
#include "daemon/server/service.h"
#include "proto/log.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define LOG_LIMIT ((off_t)MIB)

static int redirect(int fd, const char *path, int flags, struct error *err)
{
    int opened = open(path, flags, 0600);
    if (opened < 0)
        return error_set(err, ERROR_REFUSED, "cannot open %s: %s", path, strerror(errno));
    if (opened != fd) {
        dup2(opened, fd);
        close(opened);
    }
    return 0;
}

/* If a standard stream is closed, the store could get its number, and our log lines with it. */
static int fill_standard_streams(struct error *err)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && redirect(fd, "/dev/null", O_RDWR, err) != 0)
            return -1;
    return 0;
}

/* A private daemon may outlive its parent, whose pipes it must not hold open. The log is shared
 * with any daemon that races with this one, so it is emptied only once it is long. */
static int leave_parent(const struct runtime_entry *entry, struct error *err)
{
    closefrom(STDERR_FILENO + 1);
    struct stat log;
    int afresh = stat(entry->log, &log) == 0 && log.st_size > LOG_LIMIT ? O_TRUNC : 0;
    if (redirect(STDIN_FILENO, "/dev/null", O_RDONLY, err) != 0)
        return -1;
    return redirect(STDERR_FILENO, entry->log, O_WRONLY | O_CREAT | O_APPEND | afresh, err);
}

static int open_store(const struct options *options, struct store **store, struct error *err)
{
    struct store_options wanted = {.path = options->store,
                                   .io = service_io(),
                                   .memory = options->server.memory,
                                   .create = !options->no_create,
                                   .overwrite = options->overwrite,
                                   .repair = options->repair,
                                   .identify = rescue_identify,
                                   .adopt = rescue_adopt};
    service_status("Opening the store, and recovering it if need be");
    service_expect_delay(true);
    int result = store_open(&wanted, store, err);
    service_expect_delay(false);
    return result;
}

static void announce(const struct server *server, const char *store, bool private)
{
    char *addresses = server_addresses(server);
    log_line("serving %s as pid %d on %s", store, getpid(), addresses);
    printf("ready %s\n", addresses);
    fflush(stdout);
    free(addresses);
    struct error ignored = {0};
    if (private)
        redirect(STDOUT_FILENO, "/dev/null", O_WRONLY, &ignored);
    error_clear(&ignored);
}

static int serve(const struct options *options, const struct runtime_entry *entry,
                 struct server *server, struct error *err)
{
    /* A bad address must not leave a new store behind. But for a store that exists, the better
     * error is that another daemon has it, and not that this daemon has the port too. */
    if (access(entry->store, F_OK) != 0 && server_listen(server, err) != 0)
        return -1;
    struct store *store = NULL;
    if (open_store(options, &store, err) != 0 || server_start(server, store, err) != 0)
        return -1;
    announce(server, entry->store, options->server.private);
    return server_run(server, err);
}

static int run(const struct options *options, struct error *err)
{
    struct runtime_entry entry;
    if (fill_standard_streams(err) != 0 || runtime_locate(options->store, &entry, err) != 0)
        return -1;
    int result = options->server.private ? leave_parent(&entry, err) : 0;
    if (result == 0) {
        struct server *server = NULL;
        result = server_new(&options->server, &entry, &server, err);
        if (result == 0)
            result = serve(options, &entry, server, err);
        server_free(server);
    }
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

int main(int argc, char **argv)
{
    signal(SIGPIPE, SIG_IGN);
    signal(SIGIO, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);

    struct options options;
    struct error err = {0};
    int result = options_parse(argc, argv, &options, &err);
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
