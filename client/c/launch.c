#include "client/c/launch.h"

#include "base/clock.h"
#include "base/os/os.h"
#include "base/text.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#define NOT_RUN "not run"
#define LAST_WORDS_SIZE 1024

static char *sibling_program(void)
{
    char self[PATH_MAX];
    os_program_path(self);
    const char *slash = strrchr(self, '/');
    return text_format("%.*s/h5writerd", slash != NULL ? (int)(slash - self) : 0, self);
}

/* Runs after fork in what may be a threaded program, so it allocates nothing. The second fork
 * leaves the caller no child to reap. */
static _Noreturn void become_daemon(const char *const *programs, const char **arguments, int output,
                                    int log)
{
    if (setsid() < 0 || fork() != 0)
        _exit(0);
    log = fcntl(log, F_DUPFD, STDERR_FILENO + 1);
    dup2(fcntl(output, F_DUPFD, STDERR_FILENO + 1), STDOUT_FILENO);
    int nothing = open("/dev/null", O_RDWR);
    dup2(nothing, STDIN_FILENO);
    dup2(log, STDERR_FILENO); /* for what goes wrong before it can open the log, as in the loader */
    os_close_from(STDERR_FILENO + 1);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    for (; *programs != NULL; programs++) {
        arguments[0] = *programs;
        execvp(*programs, (char *const *)arguments);
    }
    _exit(write(STDOUT_FILENO, NOT_RUN "\n", sizeof NOT_RUN) < 0 ? 126 : 127);
}

static int spawn(const char *store, enum launch_mode mode, int output, int log)
{
    static const char *const options[] = {[LAUNCH_EXISTING] = "--no-create",
                                          [LAUNCH_CREATE] = NULL,
                                          [LAUNCH_OVERWRITE] = "--overwrite"};
    const char *arguments[] = {NULL, "--store", store, "--private", options[mode], NULL};
    char *sibling = sibling_program();
    const char *usual[] = {sibling, "h5writerd", BINDIR "/h5writerd", NULL};
    const char *chosen[] = {getenv("H5WRITERD_DAEMON"), NULL};
    pid_t child = fork();
    if (child == 0)
        become_daemon(chosen[0] != NULL && *chosen[0] != '\0' ? chosen : usual, arguments, output,
                      log);
    free(sibling);
    if (child < 0)
        return -1;
    (void)OS_RETRY(waitpid(child, NULL, 0));
    return 0;
}

/* False if the time ran out. */
static bool read_line(int fd, double timeout, struct buffer *line)
{
    buffer_add(line, "", 0);
    while (strchr(line->items, '\n') == NULL) {
        char bytes[4096];
        if (clock_poll(fd, POLLIN, timeout) == 0)
            return false;
        ssize_t size = OS_RETRY(read(fd, bytes, sizeof bytes));
        if (size <= 0)
            break;
        buffer_add(line, bytes, (size_t)size);
    }
    return true;
}

/* `since` is the length of the log before the daemon started. */
static void explain_death(const struct runtime_entry *entry, int log, off_t since,
                          struct error *err)
{
    char tail[LAST_WORDS_SIZE + 1] = {0};
    off_t start = MAX(since, lseek(log, 0, SEEK_END) - LAST_WORDS_SIZE);
    ssize_t size = pread(log, tail, LAST_WORDS_SIZE, start);
    if (size > 0 && tail[size - 1] == '\n')
        tail[size - 1] = '\0';
    const char *line = strrchr(tail, '\n');
    char *words = text_printable(line != NULL ? line + 1 : tail);
    error_format(err, ERROR_UNAVAILABLE, "%s: the daemon died while it started%s%s. See %s",
                 entry->store, *words != '\0' ? ": " : "", words, entry->log);
    free(words);
}

static int judge_line(const struct runtime_entry *entry, const char *line, int log, off_t since,
                      struct error *err)
{
    if (strncmp(line, "ready", strlen("ready")) == 0)
        return 0;
    if (strcmp(line, NOT_RUN "\n") == 0)
        return error_set(err, ERROR_UNAVAILABLE,
                         "%s: cannot run h5writerd. Put it on $PATH, or set H5WRITERD_DAEMON to it",
                         entry->store);
    json_t *message = json_loads(line, JSON_DISABLE_EOF_CHECK, NULL);
    if (error_from_json(message, err) == 0)
        explain_death(entry, log, since, err);
    json_decref(message);
    return -1;
}

static int launch(const struct runtime_entry *entry, enum launch_mode mode, double timeout, int log,
                  struct error *err)
{
    off_t since = lseek(log, 0, SEEK_END);
    int ends[2];
    if (os_pipe(ends) != 0)
        return error_set(err, ERROR_UNAVAILABLE, "cannot start a daemon: %s", strerror(errno));
    int result = spawn(entry->store, mode, ends[1], log);
    if (result != 0)
        error_format(err, ERROR_UNAVAILABLE, "cannot start a daemon: %s", strerror(errno));
    close(ends[1]);
    struct buffer line = {0};
    if (result == 0 && read_line(ends[0], timeout, &line))
        result = judge_line(entry, line.items, log, since, err);
    else if (result == 0)
        result = error_set(err, ERROR_UNAVAILABLE, "%s: the daemon is not ready after %g s. See %s",
                           entry->store, timeout, entry->log);
    close(ends[0]);
    vec_free(&line);
    return result;
}

int launch_daemon(struct runtime_entry *entry, enum launch_mode mode, double timeout,
                  struct error *err)
{
    struct runtime_entry fresh;
    if (runtime_locate(entry->store, &fresh, err) != 0)
        return -1;
    runtime_entry_clear(entry);
    *entry = fresh;
    int log = open(entry->log, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (log < 0)
        return error_set(err, ERROR_UNAVAILABLE, "cannot start a daemon: cannot open %s: %s",
                         entry->log, strerror(errno));
    int result = launch(entry, mode, timeout, log, err);
    close(log);
    return result;
}
