#include "daemon/adopt/child.h"

#include "base/os/os.h"
#include "base/text.h"

#include <assert.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

/* A child's command line is: the program, this, the parent's pid, the job, the job's arguments. */
#define HIDDEN_ARGUMENT "--internal-job"
#define FIRST_JOB_ARGUMENT 4
#define CONNECTION_FD 3
#define PROGRESS_INTERVAL 0.05

extern char **environ; /* NOLINT(readability-redundant-declaration): only glibc declares it */

enum packet_kind {
    PACKET_PROGRESS,
    PACKET_MESSAGE,
    PACKET_END, /* empty, or the job's error */
};

struct packet {
    uint64_t kind, size;
};

/* Of the other end. */
enum state {
    RUNNING,
    ENDED, /* `body` is that of its last packet */
    CRASHED,
    HUNG,
};

struct child {
    int fd;
    pid_t pid;
    double timeout; /* negative for none */
    enum state state;
    struct buffer body;
};

static struct child *parent; /* NULL outside a child */

static void send_all(const struct child *end, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t sent = OS_RETRY(os_send(end->fd, (const char *)bytes + done, size - done, false));
        if (sent < 0)
            return;
        done += (size_t)sent;
    }
}

static void send_packet(struct child *end, enum packet_kind kind, const void *bytes, size_t size)
{
    send_all(end, &(struct packet){kind, size}, sizeof(struct packet));
    send_all(end, bytes, size);
}

static void send_json(struct child *end, enum packet_kind kind, const json_t *json)
{
    char *text = json_dumps(json, JSON_COMPACT);
    send_packet(end, kind, text, text == NULL ? 0 : strlen(text));
    free(text);
}

void child_send(struct child *end, const void *bytes, size_t size)
{
    send_packet(end, PACKET_MESSAGE, bytes, size);
}

void child_send_json(struct child *end, const json_t *json)
{
    send_json(end, PACKET_MESSAGE, json);
}

void child_progress(void)
{
    static double last;
    if (parent != NULL && os_coarse_now() - last >= PROGRESS_INTERVAL) {
        last = os_coarse_now();
        send_packet(parent, PACKET_PROGRESS, NULL, 0);
    }
}

static bool receive_all(struct child *end, void *bytes, size_t size)
{
    for (size_t done = 0; done < size && end->state == RUNNING;) {
        struct pollfd wanted = {.fd = end->fd, .events = POLLIN};
        int ready = OS_RETRY(poll(&wanted, 1, end->timeout < 0 ? -1 : (int)(end->timeout * 1000)));
        ssize_t got = ready > 0 ? OS_RETRY(read(end->fd, (char *)bytes + done, size - done)) : -1;
        if (got > 0)
            done += (size_t)got;
        else
            end->state = ready == 0 ? HUNG : CRASHED;
    }
    return end->state == RUNNING;
}

const struct buffer *child_receive(struct child *end)
{
    struct packet packet = {0};
    while (packet.kind == PACKET_PROGRESS)
        if (!receive_all(end, &packet, sizeof packet))
            return NULL;
    end->body.count = 0;
    vec_reserve(&end->body, packet.size + 1);
    if (!receive_all(end, end->body.items, packet.size))
        return NULL;
    end->body.count = packet.size;
    if (packet.kind == PACKET_MESSAGE)
        return &end->body;
    end->state = ENDED;
    return NULL;
}

void child_main(int argc, char **argv, const struct child_job *const *jobs)
{
    if (argc < FIRST_JOB_ARGUMENT || strcmp(argv[1], HIDDEN_ARGUMENT) != 0)
        return;
    while (*jobs != NULL && strcmp((*jobs)->name, argv[3]) != 0)
        jobs++;
    /* An orphan could spin for ever, and would keep the lock on a file that it was lent. */
    if (*jobs == NULL || os_die_with_parent((pid_t)strtol(argv[2], NULL, 10)) != 0)
        _exit(1);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    os_name_thread(argv[0]);
    static struct child connection = {.fd = CONNECTION_FD, .timeout = -1};
    parent = &connection;
    child_send(parent, "", 0);
    struct error err = {0};
    int result = (*jobs)->work(argv + FIRST_JOB_ARGUMENT, parent, &err);
    send_json(parent, PACKET_END, result == 0 ? NULL : error_to_json(&err));
    _exit(0);
}

/* Returns 0 or an errno. */
static int spawn(const struct child_job *job, const char *const *arguments, int file, int socket,
                 pid_t *pid)
{
    /* The child's descriptors get their numbers one by one, so this must have none of those. */
    int connection = fcntl(socket, F_DUPFD_CLOEXEC, CONNECTION_FD + 1);
    if (connection < 0)
        return errno;
    char *own_pid = text_format("%ld", (long)getpid());
    const char *opening[FIRST_JOB_ARGUMENT] = {os_program_name(), HIDDEN_ARGUMENT, own_pid,
                                               job->name};
    size_t count = 0;
    while (arguments[count] != NULL)
        count++;
    char **argv = memory_zeroed(sizeof opening + (count + 1) * sizeof *argv);
    memcpy(argv, opening, sizeof opening);
    memcpy(argv + FIRST_JOB_ARGUMENT, arguments, count * sizeof *argv);

    posix_spawn_file_actions_t actions;
    if (posix_spawn_file_actions_init(&actions) != 0 ||
        (file >= 0 && posix_spawn_file_actions_adddup2(&actions, file, STDIN_FILENO) != 0) ||
        posix_spawn_file_actions_adddup2(&actions, connection, CONNECTION_FD) != 0)
        abort(); /* out of memory */
    char program[PATH_MAX];
    os_own_program(program);
    int cause = posix_spawn(pid, program, &actions, NULL, argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    free(argv);
    free(own_pid);
    close(connection);
    return cause;
}

static int cannot_start(const char *cause, struct error *err)
{
    return error_set(err, ERROR_UNAVAILABLE, "cannot start a second %s to read it: %s",
                     os_program_name(), cause);
}

int child_start(const struct child_job *job, const char *const *arguments, int file,
                struct child **started, struct error *err)
{
    assert(parent == NULL);
    int ends[2];
    if (os_socket_pair(ends) != 0)
        return cannot_start(strerror(errno), err);
    pid_t pid = 0;
    int cause = spawn(job, arguments, file, ends[1], &pid);
    close(ends[1]);
    if (cause != 0) {
        close(ends[0]);
        return cannot_start(strerror(cause), err);
    }
    struct child *child = memory_copy(
        &(struct child){.fd = ends[0], .pid = pid, .timeout = CHILD_TIMEOUT}, sizeof *child);
    /* Its first message says that it runs. A failure before that says nothing about the file. */
    if (child_receive(child) == NULL) {
        child_finish(child, err);
        return cannot_start("the program or its libraries did not load", err);
    }
    child->timeout = job->timeout;
    *started = child;
    return 0;
}

static int outcome(const struct child *child, int status, struct error *err)
{
    if (child->state == HUNG)
        return error_set(err, ERROR_CORRUPT, "libhdf5 hangs on it (no progress in %g s)",
                         child->timeout);
    if (child->state == CRASHED)
        return error_set(err, ERROR_CORRUPT, "libhdf5 crashes on it (%s)",
                         WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "it gave up");
    if (child->state == RUNNING || child->body.count == 0)
        return 0;
    json_t *failure = json_loadb(child->body.items, child->body.count, 0, NULL);
    int result = error_from_json(failure, err);
    json_decref(failure);
    return result;
}

int child_finish(struct child *child, struct error *err)
{
    assert(child->pid > 0);
    int status = 0;
    kill(child->pid, SIGKILL);
    OS_RETRY(waitpid(child->pid, &status, 0));
    int result = outcome(child, status, err);
    close(child->fd);
    vec_free(&child->body);
    free(child);
    return result;
}
