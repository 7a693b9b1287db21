/* Seconds on the monotonic clock. A wait may be INFINITY. */
#ifndef BASE_CLOCK_H
#define BASE_CLOCK_H

#include <errno.h>
#include <poll.h>
#include <sys/param.h>
#include <time.h>

static inline double clock_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* The events that came for `fd`, or 0 if the time ran out. Signals do not cut it short. */
static inline short clock_poll(int fd, short events, double seconds)
{
    struct pollfd watched = {fd, events, 0};
    double deadline = clock_now() + seconds;
    while (seconds > 0 && poll(&watched, 1, (int)(MIN(seconds, 3600) * 1000) + 1) <= 0)
        seconds = deadline - clock_now();
    return watched.revents;
}

static inline void clock_pause(double seconds)
{
    clock_poll(-1, 0, seconds);
}

#endif
