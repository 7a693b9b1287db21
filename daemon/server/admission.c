/* Accepts connections, and refuses those for which there is no room. */
#include "daemon/server/state.h"

#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

/* Of the descriptors that the process may have, the highest are left to the store. Those just below
 * serve to tell new clients why they are refused. Under a low limit both shares are smaller. */
#define MOST_KEPT 12
#define LEAST_FOR_STORE 6
#define STRANGER_LIMIT 2048
/* Seconds for a stranger to greet before it may be made to give up its place. */
#define STRANGER_GRACE 1.0
#define READ_AHEAD_CONNECTIONS 64
#define ACCEPTS_PER_TURN 64

static rlim_t kept_for_store(rlim_t limit)
{
    return MIN(MAX(limit / 5, LEAST_FOR_STORE), MOST_KEPT);
}

static rlim_t kept_from_clients(rlim_t limit)
{
    return kept_for_store(limit) + MIN(MAX(limit / 10, 1), MOST_KEPT);
}

static char *describe_peer(int fd, enum listener_kind kind)
{
    if (kind == LISTEN_UNIX) {
        struct ucred credentials = {0};
        socklen_t size = sizeof credentials;
        (void)getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &size);
        return text_format("pid %d", credentials.pid);
    }
    struct sockaddr_storage name;
    socklen_t size = sizeof name;
    char host[NI_MAXHOST];
    if (getpeername(fd, (struct sockaddr *)&name, &size) != 0 ||
        getnameinfo((struct sockaddr *)&name, size, host, sizeof host, NULL, 0, NI_NUMERICHOST) !=
            0)
        return memory_string("a peer that has gone");
    return memory_string(host);
}

/* Peers that say nothing must not keep out those that would. */
static void evict_stranger(struct server *server)
{
    if (list_empty(&server->strangers))
        return;
    struct connection *oldest = MEMBER_OF(server->strangers.next, struct connection, member);
    if (server->stranger_count <= STRANGER_LIMIT && clock_now() - oldest->since < STRANGER_GRACE)
        return;
    struct error err = {0};
    error_format(&err, ERROR_UNAVAILABLE, "no greeting came, and others need the room");
    connection_fail(oldest, 0, &err);
    connection_close_early(oldest);
}

/* The system hands out the lowest free descriptor, so its number tells how many are left. */
static void take(struct listener *listener, int fd, rlim_t limit)
{
    struct server *server = listener->server;
    struct connection *connection =
        connection_new(server, listener->kind, fd, describe_peer(fd, listener->kind));
    if (listener->kind == LISTEN_UNIX)
        transport_tune_unix(&connection->transport);
    else
        transport_tune_tcp(&connection->transport, server->options->peer_timeout);
    if (listener->kind == LISTEN_TLS)
        transport_start_tls(&connection->transport, server->tls,
                            server->client_count + server->stranger_count < READ_AHEAD_CONNECTIONS);

    rlim_t left = limit - (rlim_t)fd;
    if (left <= kept_from_clients(limit))
        error_format(&connection->refusal, ERROR_LIMIT,
                     "too many connections: the daemon is at its limit of %ju open file "
                     "descriptors. Close some clients, or raise it with ulimit -n or LimitNOFILE",
                     (uintmax_t)limit);
    if (left <= kept_for_store(limit)) {
        connection_fail(connection, 0, &connection->refusal);
        connection_close_early(connection);
    }
    if (left <= kept_from_clients(limit) || server->stranger_count > STRANGER_LIMIT)
        evict_stranger(server);
}

static void on_listener(uv_poll_t *poll, int status, int events)
{
    (void)status;
    (void)events;
    struct listener *listener = poll->data;
    struct rlimit limit = {0};
    (void)getrlimit(RLIMIT_NOFILE, &limit); /* each time, since prlimit may raise it */
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        int fd = accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd >= 0) {
            take(listener, fd, limit.rlim_cur);
        } else if (errno == EAGAIN) {
            return;
        } else if (errno != ECONNABORTED && errno != EINTR) {
            server_note(listener->server, "cannot accept a connection: %s", strerror(errno));
            uv_poll_stop(poll); /* until the next tick, or the loop would spin */
            return;
        }
    }
}

int admission_check(size_t still_to_open, struct error *err)
{
    struct rlimit limit = {0};
    (void)getrlimit(RLIMIT_NOFILE, &limit);
    (void)setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
    (void)getrlimit(RLIMIT_NOFILE, &limit);
    size_t unused = 0;
    for (rlim_t fd = 0; fd + kept_from_clients(limit.rlim_cur) < limit.rlim_cur; fd++)
        if (fcntl((int)fd, F_GETFD) < 0 && ++unused > still_to_open)
            return 0;
    return error_set(err, ERROR_REFUSED,
                     "a limit of %ju open file descriptors leaves none for a client. Raise it with "
                     "ulimit -n or LimitNOFILE",
                     (uintmax_t)limit.rlim_cur);
}

void admission_start(struct server *server)
{
    vec_foreach (each, &server->listeners) {
        if (uv_poll_init(&server->loop, &(*each)->poll, (*each)->fd) != 0)
            memory_exhausted();
        (*each)->poll.data = *each;
    }
    admission_resume(server);
}

void admission_resume(struct server *server)
{
    vec_foreach (each, &server->listeners)
        if (!uv_is_active((uv_handle_t *)&(*each)->poll))
            uv_poll_start(&(*each)->poll, UV_READABLE, on_listener);
}

void admission_stop(struct server *server)
{
    vec_foreach (each, &server->listeners)
        uv_close((uv_handle_t *)&(*each)->poll, NULL);
    listeners_close(server);
}
