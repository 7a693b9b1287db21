/* The daemon's side of docs/protocol.md: one thread, which is also the owner of the open stores.
 *
 * The process has one loop, one set of listeners and connections, and one memory budget. What
 * belongs to a file (its store, epoch, claims, producers and clients) hangs off a `struct
 * served`. Each part calls only those on later lines:
 *
 *   server                  wiring, the turn of the loop, signals and the stop
 *   intake, scrape          the two owners of connections: frames, and HTTP for metrics
 *   greeting                from a peer to a client
 *   client, file_client     the requests of a store's client, and of a folder's
 *   supervision, census     reports to systemd, and of all the files
 *   folder                  from the name of a file to the file
 *   served                  one file, and the only way to submit to its store
 *   custody                 opening and closing a store, off the loop
 *   claims, quota, uploads, producers, admission, metrics, payloads, errands
 *   connection, listeners   sockets, with their phases and turns
 *   transport, tls, budget, service, loop
 *
 * A server is serving, then stopping, then stopped. Callbacks of libuv do little more than read and
 * take note. Just before the loop sleeps, server.c collects the stores' answers, lets paused
 * connections go on, and sends each its replies in one write. A stop ends every connection, closes
 * each store, which answers all that was submitted, and then says farewell.
 *
 * The server never decides that a commit is durable: an acknowledgement is made in one place, in
 * client.c, from the store's answer. A connection's requests reach the store in the order in which
 * they arrived, and a client's older connection is ended before its newer one is read, so the store
 * can tell a repeat (I5). Memory is bounded because a connection that finds no room is not read. */
#ifndef SERVER_SERVER_H
#define SERVER_SERVER_H

#include "daemon/server/served.h"
#include "daemon/server/settings.h"
#include "proto/runtime.h"

struct server;

/* Reads the token and the certificate, and takes the sockets that systemd passed. The calling
 * thread becomes the loop's, and makes all of these calls. `options` must outlive the server.
 * Whatever the result, the caller calls server_free. */
int server_new(const struct server_options *options, struct server **server, struct error *err);
void server_free(struct server *server);

/* Binds the addresses of the options, unless that has been done. */
int server_listen(struct server *server, struct error *err);
/* Takes over the store, and listens, also in the runtime folder. On failure it closes the store.
 * The store is NULL for a file that starts out lent. `entry` must outlive the server. */
int server_start(struct server *server, struct store *store, struct store_opener opener,
                 const struct runtime_entry *entry, struct error *err);
/* The same for the folder that `entry` names, in place of a store. */
int server_start_folder(struct server *server, struct store_opener opener,
                        const struct runtime_entry *entry, struct error *err);
/* Where it listens, separated by spaces. The caller frees it. */
char *server_addresses(const struct server *server);
/* Serves until it is stopped or the store of --store fails, and closes its files. */
int server_run(struct server *server, struct error *err);

#endif
