/* The owner of a connection to --metrics: it answers one GET /metrics, and ends. A scraper never
 * leaves the phase of the greeting until it has asked, and so is under the same limits. */
#ifndef SERVER_SCRAPE_H
#define SERVER_SCRAPE_H

#include "daemon/server/folder.h"

/* The scrape lasts as long as the connection. */
void scrape_start(struct connection *connection, struct folder *folder);

#endif
