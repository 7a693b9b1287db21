#include "daemon/server/supervision.h"

#include "daemon/server/service.h"

#define REPORT_MILLISECONDS 2000

struct supervision {
    struct served *served;
    const struct connections *connections;
    uv_timer_t watchdog, report;
    bool asking;    /* for the store's status */
    char *reported; /* the status that systemd has */
};

/* A commit thread that hangs, on a dead disk say, silences this as surely as a hung loop does. */
static void on_watchdog(uv_timer_t *timer)
{
    struct store *store = timer->data != NULL ? served_store(timer->data) : NULL;
    double period = (double)uv_timer_get_repeat(timer) / 1e3;
    if (store == NULL || store_busy_seconds(store) < period)
        service_notify("WATCHDOG=1");
}

static void on_status(struct task *task)
{
    struct supervision *supervision = task->context;
    const json_t *total = json_object_get(task->request.reply, "total");
    supervision->asking = false;
    if (task->request.error.code != ERROR_NONE || served_store(supervision->served) == NULL)
        return;
    struct buffer text = {0};
    buffer_printf(&text, "%s: %" JSON_INTEGER_FORMAT, served_path(supervision->served),
                  json_integer_value(json_object_get(task->request.reply, "committed")));
    if (json_is_integer(total))
        buffer_printf(&text, " of %" JSON_INTEGER_FORMAT, json_integer_value(total));
    buffer_printf(&text, " chunks, %zu connected",
                  connections_count(supervision->connections).open);
    if (supervision->reported == NULL || strcmp(supervision->reported, text.items) != 0)
        service_status(text.items);
    free(supervision->reported);
    supervision->reported = text.items;
}

static void on_report(uv_timer_t *timer)
{
    struct supervision *supervision = timer->data;
    if (supervision->asking || served_store(supervision->served) == NULL)
        return;
    supervision->asking = true;
    served_ask(supervision->served, OPERATION_STATUS, on_status, supervision);
}

struct supervision *supervision_start(uv_loop_t *loop, struct served *served,
                                      const struct connections *connections)
{
    assert(loop_is_this_thread());
    if (!service_supervised())
        return NULL;
    struct supervision *supervision = memory_zeroed(sizeof *supervision);
    *supervision = (struct supervision){.served = served,
                                        .connections = connections,
                                        .watchdog.data = served,
                                        .report.data = supervision};
    uv_timer_init(loop, &supervision->watchdog);
    uv_timer_init(loop, &supervision->report);
    service_notify("READY=1");
    if (served != NULL)
        uv_timer_start(&supervision->report, on_report, 0, REPORT_MILLISECONDS);
    double timeout = service_watchdog_seconds();
    if (timeout > 0)
        uv_timer_start(&supervision->watchdog, on_watchdog, 0,
                       MAX(1, (uint64_t)(timeout * 1e3 / 4)));
    return supervision;
}

void supervision_free(struct supervision *supervision)
{
    if (supervision != NULL)
        free(supervision->reported);
    free(supervision);
}
