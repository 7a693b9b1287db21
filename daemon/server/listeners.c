#include "daemon/server/listeners.h"

#include "base/os/os.h"
#include "base/text.h"
#include "daemon/server/service.h"

#include <errno.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define BACKLOG 65535 /* Linux lowers it to net.core.somaxconn */
#define ACCEPTS_PER_TURN 64

struct listener {
    struct listeners *owner;
    enum listener_kind kind;
    int fd;
    char *address;  /* for the ready line; NULL for the further sockets of one host name */
    char *file;     /* a Unix socket that we made, and so remove */
    int held;       /* from os_hold_socket for that file, or -1 */
    uv_poll_t poll; /* its `data` is NULL until it is first started */
};

struct listeners {
    const struct server_options *options;
    listeners_callback *accepted;
    void *context;
    VEC(struct listener *) all;
    bool bound; /* the addresses of the options */
};

static const enum listener_kind kind_of_scheme[] = {
    [ADDRESS_UNIX] = LISTEN_UNIX, [ADDRESS_TCP] = LISTEN_TCP, [ADDRESS_TLS] = LISTEN_TLS};

union socket_name {
    struct sockaddr any;
    struct sockaddr_un local;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
    char room[sizeof(struct sockaddr_un) + 1]; /* for a NUL after the longest path */
};

struct listeners *listeners_new(const struct server_options *options, listeners_callback *accepted,
                                void *context)
{
    struct listeners listeners = {.options = options, .accepted = accepted, .context = context};
    return memory_copy(&listeners, sizeof listeners);
}

static in_port_t *port_of(union socket_name *name)
{
    return name->any.sa_family == AF_INET ? &name->ipv4.sin_port : &name->ipv6.sin6_port;
}

static union socket_name name_of(int fd)
{
    union socket_name name;
    memset(&name, 0, sizeof name);
    socklen_t size = sizeof name.local;
    (void)getsockname(fd, &name.any, &size);
    return name;
}

/* `address` is NULL for a socket that the ready line leaves out. */
static struct listener *add(struct listeners *listeners, enum listener_kind kind, int fd,
                            const struct address *address)
{
    struct listener *listener = memory_zeroed(sizeof *listener);
    *listener = (struct listener){.owner = listeners, .kind = kind, .fd = fd, .held = -1};
    vec_push(&listeners->all, listener);
    if (address == NULL)
        return listener;
    char *text = address_format(address);
    listener->address = kind == LISTEN_METRICS ? text_format("http%s/metrics", strstr(text, "://"))
                                               : memory_string(text);
    free(text);
    return listener;
}

static int add_inherited(struct listeners *listeners, int fd, const char *label, struct error *err)
{
    int listening = 0;
    socklen_t size = sizeof listening;
    if (getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listening, &size) != 0 || !listening)
        return error_set(err, ERROR_USAGE,
                         "systemd passed a socket that is not listening. Use ListenStream and "
                         "Accept=no");
    union socket_name name = name_of(fd);
    if (name.any.sa_family == AF_UNIX) {
        if (name.local.sun_path[0] == '\0')
            return error_set(err, ERROR_USAGE,
                             "systemd passed an abstract socket, which every user could reach. "
                             "Give ListenStream a path");
        add(listeners, LISTEN_UNIX, fd, &(struct address){ADDRESS_UNIX, name.local.sun_path, 0});
        return 0;
    }
    char host[NI_MAXHOST];
    if (getnameinfo(&name.any, sizeof name.ipv6, host, sizeof host, NULL, 0, NI_NUMERICHOST) != 0)
        return error_set(err, ERROR_USAGE, "systemd passed a socket that is neither Unix nor TCP");
    enum listener_kind kind = listeners->options->tls_cert != NULL ? LISTEN_TLS : LISTEN_TCP;
    if (strcmp(label, "metrics") == 0)
        kind = LISTEN_METRICS;
    else if (strcmp(label, "tcp") == 0)
        kind = LISTEN_TCP;
    else if (strcmp(label, "tls") == 0)
        kind = LISTEN_TLS;
    enum address_kind scheme = kind == LISTEN_TLS ? ADDRESS_TLS : ADDRESS_TCP;
    add(listeners, kind, fd, &(struct address){scheme, host, ntohs(*port_of(&name))});
    return 0;
}

int listeners_inherit(struct listeners *listeners, struct error *err)
{
    char **labels = NULL;
    int count = service_sockets(&labels, err);
    int result = MIN(count, 0);
    for (int i = 0; i < count; i++) {
        if (result == 0)
            result = add_inherited(listeners, SERVICE_FIRST_SOCKET + i, labels[i], err);
        free(labels[i]);
    }
    free(labels);
    return result;
}

/* Closes a socket that could not be set up, and returns the negative errno of that failure. */
static int give_up(int fd)
{
    int cause = errno;
    if (fd >= 0)
        close(fd);
    return -cause;
}

/* Returns a socket, or a negative errno. */
static int open_tcp(const union socket_name *name, socklen_t size, int ipv6_only)
{
    int on = 1;
    int fd = os_socket(name->any.sa_family, true);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
        (name->any.sa_family == AF_INET6 &&
         setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &ipv6_only, sizeof ipv6_only) != 0) ||
        bind(fd, &name->any, size) != 0 || listen(fd, BACKLOG) != 0)
        return give_up(fd);
    return fd;
}

/* [::] takes IPv4 too, unless another address of ours needs the port. */
static bool shares_port(const struct listeners *listeners, const struct address *address)
{
    vec_foreach (other, &listeners->options->listen)
        if (other != address && other->port == address->port && other->port != 0)
            return true;
    return false;
}

/* A host name gets a socket for each of its addresses that this machine has, all on one port. */
static int bind_tcp(struct listeners *listeners, enum listener_kind kind,
                    const struct address *wanted, struct error *err)
{
    struct addrinfo *found = NULL;
    if (address_resolve(wanted, &found, err) != 0)
        return -1;
    struct address bound = *wanted;
    size_t count = 0;
    int fd = -EADDRNOTAVAIL;
    for (const struct addrinfo *each = found; each != NULL; each = each->ai_next) {
        union socket_name name;
        memcpy(&name, each->ai_addr, each->ai_addrlen);
        *port_of(&name) = htons(bound.port);
        fd = open_tcp(&name, each->ai_addrlen, shares_port(listeners, wanted));
        if (fd == -EADDRINUSE && count == 0)
            break;
        if (fd < 0)
            continue;
        name = name_of(fd);
        bound.port = ntohs(*port_of(&name));
        add(listeners, kind, fd, count++ == 0 ? &bound : NULL);
    }
    freeaddrinfo(found);
    return count > 0 ? 0 : error_set(err, ERROR_REFUSED, "%s", strerror(-fd));
}

/* Whether the file is a socket that a dead process left behind. */
static bool is_left_over(const char *path)
{
    struct stat file;
    if (lstat(path, &file) != 0 || !S_ISSOCK(file.st_mode))
        return false;
    int fd = os_socket(AF_UNIX, false);
    if (os_connect_unix(fd, path) != 0)
        return give_up(fd) == -ECONNREFUSED;
    close(fd);
    return false;
}

static int bind_unix(struct listeners *listeners, const struct address *address, struct error *err)
{
    if (is_left_over(address->name))
        (void)unlink(address->name);
    int fd = os_socket(AF_UNIX, true);
    if (fd < 0 || os_bind_unix(fd, address->name) != 0 || listen(fd, BACKLOG) != 0)
        return error_set(err, ERROR_REFUSED, "%s", strerror(-give_up(fd)));
    add(listeners, LISTEN_UNIX, fd, address)->file = memory_string(address->name);
    return 0;
}

static int bind_address(struct listeners *listeners, enum listener_kind kind,
                        const struct address *address, struct error *err)
{
    if ((kind == LISTEN_UNIX ? bind_unix(listeners, address, err)
                             : bind_tcp(listeners, kind, address, err)) == 0)
        return 0;
    char *text = address_format(address);
    error_prefix(err, "cannot listen on %s", text);
    free(text);
    return -1;
}

int listeners_bind(struct listeners *listeners, struct error *err)
{
    const struct server_options *options = listeners->options;
    if (listeners->bound)
        return 0;
    listeners->bound = true;
    vec_foreach (address, &options->listen)
        if (bind_address(listeners, kind_of_scheme[address->kind], address, err) != 0)
            return -1;
    if (options->metrics.name == NULL)
        return 0;
    return bind_address(listeners, LISTEN_METRICS, &options->metrics, err);
}

int listeners_bind_runtime(struct listeners *listeners, char *path, bool owner, struct error *err)
{
    if (!owner && access(path, F_OK) == 0 && !is_left_over(path))
        return error_set(err, ERROR_BUSY, "another daemon serves the file, at %s. Use that one",
                         path);
    (void)unlink(path);
    if (bind_address(listeners, LISTEN_UNIX, &(struct address){ADDRESS_UNIX, path, 0}, err) != 0)
        return error_advise(err, "Set H5WRITERD_RUNTIME_DIR to a folder that can hold a socket");
    /* Clients can connect through this descriptor, also once the file has been removed. */
    struct listener *listener = listeners->all.items[listeners->all.count - 1];
    listener->held = os_hold_socket(path);
    if (listener->held < 0 && errno != EOPNOTSUPP)
        return error_set(err, ERROR_REFUSED, "cannot open %s: %s", path, strerror(errno));
    return 0;
}

bool listeners_include(const struct listeners *listeners, enum listener_kind kind)
{
    vec_foreach (each, &listeners->all)
        if ((*each)->kind == kind)
            return true;
    vec_foreach (address, &listeners->options->listen)
        if (kind_of_scheme[address->kind] == kind)
            return true;
    return false;
}

char *listeners_addresses(const struct listeners *listeners)
{
    struct buffer text = {0};
    for (int metrics = 0; metrics <= 1; metrics++) /* they come last */
        vec_foreach (each, &listeners->all)
            if ((*each)->address != NULL && ((*each)->kind == LISTEN_METRICS) == metrics)
                buffer_printf(&text, "%s%s", text.count > 0 ? " " : "", (*each)->address);
    return text.items;
}

static void on_readable(uv_poll_t *poll, int status, int events)
{
    (void)status;
    (void)events;
    struct listener *listener = poll->data;
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        int fd = os_accept(listener->fd);
        if (fd >= 0) {
            listener->owner->accepted(listener->owner->context, listener->kind, fd);
        } else if (errno == EAGAIN) {
            return;
        } else if (errno != ECONNABORTED && errno != EINTR) {
            loop_log_limited("cannot accept a connection: %s", strerror(errno));
            uv_poll_stop(poll); /* or the loop would spin */
            return;
        }
    }
}

void listeners_accept(struct listeners *listeners, uv_loop_t *loop)
{
    assert(loop_is_this_thread());
    vec_foreach (each, &listeners->all) {
        uv_poll_t *poll = &(*each)->poll;
        if (poll->data == NULL && uv_poll_init(loop, poll, (*each)->fd) != 0)
            memory_exhausted();
        poll->data = *each;
        if (!uv_is_active((uv_handle_t *)poll))
            uv_poll_start(poll, UV_READABLE, on_readable);
    }
}

void listeners_close(struct listeners *listeners)
{
    vec_foreach (each, &listeners->all) {
        struct listener *listener = *each;
        if (listener->fd < 0)
            continue;
        if (listener->poll.data != NULL)
            uv_close((uv_handle_t *)&listener->poll, NULL);
        /* While the socket answers, no other daemon takes its name. */
        if (listener->file != NULL)
            (void)unlink(listener->file);
        close(listener->fd);
        if (listener->held >= 0)
            close(listener->held);
        listener->fd = listener->held = -1;
    }
}

void listeners_free(struct listeners *listeners)
{
    listeners_close(listeners);
    vec_foreach (each, &listeners->all) {
        free((*each)->address);
        free((*each)->file);
        free(*each);
    }
    vec_free(&listeners->all);
    free(listeners);
}
