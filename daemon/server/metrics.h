/* Metrics in Prometheus's text format. */
#ifndef SERVER_METRICS_H
#define SERVER_METRICS_H

#include "base/memory.h"

#include <jansson.h>

/* `status` and `stats` are the replies to those requests. The caller frees the text. */
struct buffer metrics_format(const json_t *status, json_t *stats, uint64_t connections,
                             uint64_t turned_away);

#endif
