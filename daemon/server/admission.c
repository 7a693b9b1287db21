#include "daemon/server/admission.h"

#include <fcntl.h>
#include <sys/resource.h>

/* Of the descriptors that the process may have, the highest are left to the store. Those just below
 * serve to tell new clients why they are refused. Under a low limit both shares are smaller. */
#define MOST_KEPT 12
#define LEAST_FOR_STORE 6
/* A file and its sidecars, its own socket with the hold on that, and one for a moment's use. */
#define FOR_EACH_FILE 6
#define FOR_THE_DAEMON 16

static rlim_t kept_for_store(rlim_t limit)
{
    return MIN(MAX(limit / 5, LEAST_FOR_STORE), MOST_KEPT);
}

static rlim_t kept_from_clients(rlim_t limit)
{
    return kept_for_store(limit) + MIN(MAX(limit / 10, 1), MOST_KEPT);
}

/* The system hands out the lowest free descriptor, so its number tells how many are left. */
void admission_screen(struct connections *all, struct connection *connection, int fd)
{
    struct rlimit limit = {0};
    (void)getrlimit(RLIMIT_NOFILE, &limit); /* each time, since prlimit may raise it */
    rlim_t left = limit.rlim_cur - (rlim_t)fd;
    bool scarce = left <= kept_from_clients(limit.rlim_cur);
    if (scarce) {
        struct error err = {0};
        error_format(&err, ERROR_LIMIT,
                     "too many connections: the daemon is at its limit of %ju open file "
                     "descriptors. Close some clients, or raise it with ulimit -n or LimitNOFILE",
                     (uintmax_t)limit.rlim_cur);
        connection_refuse(connection, &err, left <= kept_for_store(limit.rlim_cur));
    }
    connections_evict(all, scarce);
}

/* The files that are open must never lack a descriptor, since that would fail them. So this counts
 * what they may come to need, and not what they have. */
int admission_check_file(const struct connections *all, size_t others, struct error *err)
{
    struct rlimit limit = {0};
    (void)getrlimit(RLIMIT_NOFILE, &limit);
    struct connection_counts counts = connections_count(all);
    rlim_t needed = (others + 1) * FOR_EACH_FILE + counts.open + counts.greeting + FOR_THE_DAEMON +
                    kept_from_clients(limit.rlim_cur);
    if (others == 0 || needed <= limit.rlim_cur)
        return 0;
    return error_set(err, ERROR_LIMIT,
                     "too many files are open for the daemon's limit of %ju open file descriptors. "
                     "Close some, or raise it with ulimit -n or LimitNOFILE",
                     (uintmax_t)limit.rlim_cur);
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
