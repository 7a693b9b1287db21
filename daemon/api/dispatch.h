/* Takes a request through its handlers, and through whatever it has to wait for. */
#ifndef API_DISPATCH_H
#define API_DISPATCH_H

#include "daemon/api/api.h"

/* Makes the request's call ready to be submitted. */
void dispatch_prepare(struct store *store, struct request *request);

#endif
