/* Talking to systemd. Without it, or without libsystemd, these do nothing. */
#ifndef SERVER_SERVICE_H
#define SERVER_SERVICE_H

#include "base/error.h"
#include "base/io.h"

#define SERVICE_FIRST_SOCKET 3

bool service_supervised(void);
/* Forgets what systemd told the program that started this one, since the unit is that program's.
 * Call it before any thread starts. */
void service_disown(void);
/* Sends an assignment such as "READY=1". */
void service_notify(const char *state);
/* Sends one line for `systemctl status`, whatever `text` holds. */
void service_status(const char *text);
/* The unit's WatchdogSec, or 0. */
double service_watchdog_seconds(void);
/* How many sockets were passed, or -1. The caller frees their names, and the array. */
int service_sockets(char ***names, struct error *err);

/* The real system, but while service_expect_delay is in force its reads and writes also ask
 * systemd for more time. So a long start or stop may go on, and a stuck one may not. */
struct io *service_io(void);
void service_expect_delay(bool expected);

#endif
