#include "daemon/server/service.h"

#include "base/text.h"
#include "config.h"

#include <stdatomic.h>
#ifdef HAVE_SYSTEMD
#include <systemd/sd-daemon.h>
#endif

#define EXTENSION "EXTEND_TIMEOUT_USEC=600000000"

bool service_supervised(void)
{
    return getenv("NOTIFY_SOCKET") != NULL;
}

void service_disown(void)
{
    static const char *const variables[] = {"NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID",
                                            "LISTEN_FDS",    "LISTEN_PID",    "LISTEN_FDNAMES"};
    for (size_t i = 0; i < COUNT_OF(variables); i++)
        (void)unsetenv(variables[i]);
}

#ifdef HAVE_SYSTEMD

void service_notify(const char *state)
{
    (void)sd_notify(0, state);
}

double service_watchdog_seconds(void)
{
    uint64_t microseconds = 0;
    return sd_watchdog_enabled(0, &microseconds) > 0 ? (double)microseconds / 1e6 : 0;
}

int service_sockets(char ***names, struct error *err)
{
    int count = sd_listen_fds_with_names(1, names);
    if (count < 0)
        return error_set(err, ERROR_USAGE, "cannot take the sockets that systemd passed: %s",
                         strerror(-count));
    return count;
}

#else

void service_notify(const char *state)
{
    (void)state;
}

double service_watchdog_seconds(void)
{
    return 0;
}

int service_sockets(char ***names, struct error *err)
{
    *names = NULL;
    if (getenv("LISTEN_FDS") != NULL)
        return error_set(err, ERROR_USAGE, "socket activation needs a build with libsystemd");
    return 0;
}

#endif

void service_status(const char *text)
{
    char *line = text_printable(text);
    char *state = text_format("STATUS=%s", line);
    service_notify(state);
    free(state);
    free(line);
}

/* The system's calls take no context of ours, and a process has one service manager. */
static atomic_bool delay_expected;
static atomic_llong extended_at; /* in whole seconds */

static void note_progress(void)
{
    if (!delay_expected)
        return;
    long long now = (long long)io_system()->now(io_system());
    if (atomic_exchange(&extended_at, now) != now)
        service_notify(EXTENSION);
}

static ssize_t read_noted(struct io *io, int fd, void *bytes, size_t size, uint64_t offset)
{
    note_progress();
    return io_system()->read(io, fd, bytes, size, offset);
}

static ssize_t write_noted(struct io *io, int fd, const void *bytes, size_t size, uint64_t offset)
{
    note_progress();
    return io_system()->write(io, fd, bytes, size, offset);
}

struct io *service_io(void)
{
    static struct io noted;
    noted = *io_system();
    noted.read = read_noted;
    noted.write = write_noted;
    return &noted;
}

void service_expect_delay(bool expected)
{
    delay_expected = expected && service_supervised();
    extended_at = -1;
    note_progress();
}
