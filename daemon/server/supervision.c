/* What a running server tells systemd. */
#include "daemon/server/service.h"
#include "daemon/server/state.h"

#include "base/text.h"

#define REPORT_SECONDS 2.0

/* A commit thread that hangs, on a dead disk say, silences this as surely as a hung loop does. */
static void on_watchdog(uv_timer_t *timer)
{
    struct server *server = timer->data;
    double period = (double)uv_timer_get_repeat(timer) / 1e3;
    if (server->store != NULL && store_busy_seconds(server->store) < period)
        service_notify("WATCHDOG=1");
}

void supervision_start(struct server *server)
{
    service_notify("READY=1");
    double timeout = service_watchdog_seconds();
    if (timeout > 0)
        uv_timer_start(&server->watchdog, on_watchdog, 0, MAX(1, (uint64_t)(timeout * 1e3 / 4)));
}

static void on_status(struct task *task)
{
    struct server *server = task->server;
    const json_t *total = json_object_get(task->request.reply, "total");
    server->reporting = false;
    if (task->request.error.code != ERROR_NONE || server->store == NULL)
        return;
    struct buffer text = {0};
    buffer_printf(&text, "%s: %" JSON_INTEGER_FORMAT, server->entry->store,
                  json_integer_value(json_object_get(task->request.reply, "committed")));
    if (json_is_integer(total))
        buffer_printf(&text, " of %" JSON_INTEGER_FORMAT, json_integer_value(total));
    buffer_printf(&text, " chunks, %zu connected", server->client_count);
    if (server->reported == NULL || strcmp(server->reported, text.items) != 0)
        service_status(text.items);
    free(server->reported);
    server->reported = text.items;
}

void supervision_tick(struct server *server)
{
    double now = clock_now();
    if (server->reporting || now - server->reported_at < REPORT_SECONDS || !service_supervised())
        return;
    server->reporting = true;
    server->reported_at = now;
    task_submit(task_query(server, NULL, "status", on_status));
}
