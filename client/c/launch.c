#include "client/c/launch.h"

#include "client/c/clock.h"
#include "proto/text.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#define NOT_RUN "not run"

static char *sibling_program(void)
{
    char self[PATH_MAX + 1] = {0};
    const char *slash = readlink("/proc/self/exe", self, PATH_MAX) > 0 ? strrchr(self, '/') : NULL;
    return text_format("%.*s/h5writerd", slash != NULL ? (int)(slash - self) : 0, self);
}

/* Runs after fork in what may be a threaded program, so it allocates nothing. The second fork
 * leaves the caller no child to reap. */
static _Noreturn void become_daemon(const char *const *programs, const char **arguments, int output)
{
    if (setsid() < 0 || fork() != 0)
        _exit(0);
    dup2(fcntl(output, F_DUPFD, STDERR_FILENO + 1), STDOUT_FILENO);
    int nothing = open("/dev/null", O_RDWR);
    dup2(nothing, STDIN_FILENO);
    dup2(nothing, STDERR_FILENO);
    closefrom(STDERR_FILENO + 1);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    for (; *programs != NULL; programs++) {
        arguments[0] = *programs;
        execvp(*programs, (char *const *)arguments);
    }
    _exit(write(STDOUT_FILENO, NOT_RUN "\n", sizeof NOT_RUN) < 0 ? 126 : 127);
}

static int spawn(const char *store, enum launch_mode mode, int output)
{
    static const char *const options[][2] = {[LAUNCH_EXISTING] = {"--no-create"},
                                             [LAUNCH_REPAIR] = {"--no-create", "--repair"},
                                             [LAUNCH_CREATE] = {NULL},
                                             [LAUNCH_OVERWRITE] = {"--overwrite"}};
    const char *arguments[] = {
        NULL, "--store", store, "--private", options[mode][0], options[mode][1], NULL};
    char *sibling = sibling_program();
    const char *usual[] = {sibling, "h5writerd", BINDIR "/h5writerd", NULL};
    const char *chosen[] = {getenv("H5WRITERD_DAEMON"), NULL};
    pid_t child = fork();
    if (child == 0)
        become_daemon(chosen[0] != NULL && *chosen[0] != '\0' ? chosen : usual, arguments, output);
    free(sibling);
    if (child < 0)
        return -1;
    (void)TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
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
        ssize_t size = TEMP_FAILURE_RETRY(read(fd, bytes, sizeof bytes));
        if (size <= 0)
            break;
        buffer_add(line, bytes, (size_t)size);
    }
    return true;
}

static int judge_line(const struct runtime_entry *entry, const char *line, struct error *err)
{
    if (strncmp(line, "ready", strlen("ready")) == 0)
        return 0;
    if (strcmp(line, NOT_RUN "\n") == 0)
        return error_set(err, ERROR_UNAVAILABLE,
                         "%s: cannot run h5writerd. Put it on $PATH, or set H5WRITERD_DAEMON to it",
                         entry->store);
    json_t *message = json_loads(line, JSON_DISABLE_EOF_CHECK, NULL);
    if (error_from_json(message, err) == 0)
        error_format(err, ERROR_UNAVAILABLE, "%s: the daemon died while it started. See %s",
                     entry->store, entry->log);
    json_decref(message);
    return -1;
}

int launch_daemon(const struct runtime_entry *entry, enum launch_mode mode, double timeout,
                  struct error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return error_set(err, ERROR_UNAVAILABLE, "cannot start a daemon: %s", strerror(errno));
    int result = spawn(entry->store, mode, ends[1]);
    if (result != 0)
        error_format(err, ERROR_UNAVAILABLE, "cannot start a daemon: %s", strerror(errno));
    close(ends[1]);
    struct buffer line = {0};
    if (result == 0 && read_line(ends[0], timeout, &line))
        result = judge_line(entry, line.items, err);
    else if (result == 0)
        result = error_set(err, ERROR_UNAVAILABLE, "%s: the daemon is not ready after %g s. See %s",
                           entry->store, timeout, entry->log);
    close(ends[0]);
    vec_free(&line);
    return result;
}
