/* The daemon's command line. */
#ifndef DAEMON_OPTIONS_H
#define DAEMON_OPTIONS_H

#include "daemon/server/settings.h"

struct options {
    const char *store, *root; /* one of the two */
    bool no_create, overwrite, repair, help, version;
    struct server_options server;
};

extern const char options_help[];

/* Whatever the result, the caller calls options_clear. `options` points into `argv`. */
int options_parse(int argc, char **argv, struct options *options, struct error *err);
void options_clear(struct options *options);

#endif
