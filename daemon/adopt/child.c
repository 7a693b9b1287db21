#include "daemon/adopt/child.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum packet_kind {
    PACKET_PROGRESS,
    PACKET_MESSAGE,
    PACKET_END, /* empty, or the work's error */
};

struct packet {
    uint64_t kind, size;
};

enum outcome {
    RUNNING,
    ENDED,
    FAILED,
    CRASHED,
    HUNG,
};

static int to_parent = -1;

static void write_all(const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t written = write(to_parent, (const char *)bytes + done, size - done);
        if (written < 0 && errno != EINTR)
            _exit(1);
        done += (size_t)MAX(written, 0);
    }
}

static void send_packet(enum packet_kind kind, const void *bytes, size_t size)
{
    write_all(&(struct packet){kind, size}, sizeof(struct packet));
    write_all(bytes, size);
}

static void send_json(enum packet_kind kind, const json_t *json)
{
    char *text = json_dumps(json, JSON_COMPACT);
    send_packet(kind, text, text == NULL ? 0 : strlen(text));
    free(text);
}

void child_send(const void *bytes, size_t size)
{
    send_packet(PACKET_MESSAGE, bytes, size);
}

void child_send_json(const json_t *json)
{
    send_json(PACKET_MESSAGE, json);
}

void child_progress(void)
{
    static int64_t last_tick;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    int64_t tick = now.tv_sec * 20 + now.tv_nsec / 50000000;
    if (to_parent >= 0 && tick != last_tick) {
        last_tick = tick;
        send_packet(PACKET_PROGRESS, NULL, 0);
    }
}

static _Noreturn void be_child(const struct child_job *job, int fd, pid_t parent)
{
    /* An orphan would keep the parent's file locks. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)
        _exit(1);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    to_parent = fd;
    struct error err = {0};
    send_json(PACKET_END, job->work(job->context, &err) == 0 ? NULL : error_to_json(&err));
    _exit(0);
}

static enum outcome read_all(int fd, void *bytes, size_t size, double patience)
{
    for (size_t done = 0; done < size;) {
        int ready = poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, (int)(patience * 1000));
        if (ready == 0)
            return HUNG;
        ssize_t got = ready < 0 ? -1 : read(fd, (char *)bytes + done, size - done);
        if (got == 0 || (got < 0 && errno != EINTR))
            return CRASHED;
        done += (size_t)MAX(got, 0);
    }
    return RUNNING;
}

static enum outcome take_packet(const struct child_job *job, int fd, double patience,
                                struct buffer *body, struct error *err)
{
    struct packet packet;
    enum outcome outcome = read_all(fd, &packet, sizeof packet, patience);
    if (outcome != RUNNING || packet.kind == PACKET_PROGRESS)
        return outcome;
    vec_reserve(body, packet.size + 1);
    outcome = read_all(fd, body->items, packet.size, patience);
    if (outcome != RUNNING)
        return outcome;
    if (packet.kind == PACKET_MESSAGE)
        return job->receive(job->context, body->items, packet.size, err) == 0 ? RUNNING : FAILED;
    json_t *failure = json_loadb(body->items, packet.size, 0, NULL);
    outcome = failure != NULL && error_from_json(failure, err) != 0 ? FAILED : ENDED;
    json_decref(failure);
    return outcome;
}

static int supervise(const struct child_job *job, pid_t pid, int fd, struct error *err)
{
    double patience = job->patience > 0 ? job->patience : CHILD_PATIENCE;
    struct buffer body = {0};
    enum outcome outcome = RUNNING;
    while (outcome == RUNNING)
        outcome = take_packet(job, fd, patience, &body, err);
    vec_free(&body);

    int status = 0;
    kill(pid, SIGKILL);
    while (waitpid(pid, &status, 0) < 0 && errno == EINTR)
        continue;
    if (outcome == HUNG)
        return error_set(err, ERROR_CORRUPT, "libhdf5 hangs on it (no progress in %g s)", patience);
    if (outcome == CRASHED)
        return error_set(err, ERROR_CORRUPT, "libhdf5 crashes on it (%s)",
                         WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "it gave up");
    return outcome == ENDED ? 0 : -1;
}

int child_run(const struct child_job *job, struct error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return error_set(err, ERROR_UNAVAILABLE, "cannot make a pipe: %s", strerror(errno));
    pid_t parent = getpid();
    pid_t pid = fork();
    if (pid == 0) {
        close(ends[0]);
        be_child(job, ends[1], parent);
    }
    int cause = errno;
    close(ends[1]);
    int result = pid > 0 ? supervise(job, pid, ends[0], err)
                         : error_set(err, ERROR_UNAVAILABLE, "cannot fork: %s", strerror(cause));
    close(ends[0]);
    return result;
}

struct json_job {
    int (*work)(void *context, json_t **result, struct error *err);
    void *context;
    json_t *result;
};

static int work_for_json(void *context, struct error *err)
{
    struct json_job *job = context;
    if (job->work(job->context, &job->result, err) != 0)
        return -1;
    child_send_json(job->result);
    return 0;
}

static int receive_json(void *context, const char *bytes, size_t size, struct error *err)
{
    struct json_job *job = context;
    json_decref(job->result);
    job->result = json_loadb(bytes, size, JSON_ALLOW_NUL, NULL);
    return job->result != NULL ? 0 : error_set(err, ERROR_CORRUPT, "reading it gave no result");
}

int child_run_json(int (*work)(void *context, json_t **result, struct error *err), void *context,
                   json_t **result, struct error *err)
{
    struct json_job job = {work, context, NULL};
    if (child_run(&(struct child_job){work_for_json, receive_json, &job, 0}, err) != 0) {
        json_decref(job.result);
        return -1;
    }
    *result = job.result;
    return 0;
}
