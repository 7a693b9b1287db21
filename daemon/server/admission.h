/* Shares out the file descriptors of the process, and refuses connections for which none is left.
 */
#ifndef SERVER_ADMISSION_H
#define SERVER_ADMISSION_H

#include "daemon/server/connection.h"

/* Raises the limit on open files as far as it may go. Fails unless a client will then fit, once
 * the daemon has opened so many more descriptors of its own. */
int admission_check(size_t still_to_open, struct error *err);
/* Fails unless one more file fits, beside so many others and the connections. */
int admission_check_file(const struct connections *all, size_t others, struct error *err);
/* Refuses a new connection if its descriptor is among the last. That may close it, or another. */
void admission_screen(struct connections *all, struct connection *connection, int fd);

#endif
