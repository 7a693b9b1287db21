#include "daemon/server/supervision.h"

#include "daemon/server/service.h"

#define REPORT_MILLISECONDS 2000

struct supervision {
    struct folder *folder;
    struct served *served; /* NULL with --root */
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

/* Takes over the text, and completes it. */
static void report(struct supervision *supervision, struct buffer text)
{
    buffer_printf(&text, ", %zu connected",
                  connections_count(folder_commons(supervision->folder)->connections).open);
    if (supervision->reported == NULL || strcmp(supervision->reported, text.items) != 0)
        service_status(text.items);
    free(supervision->reported);
    supervision->reported = text.items;
}

static void report_folder(struct supervision *supervision)
{
    size_t open = 0;
    vec_foreach (served, folder_files(supervision->folder))
        open += !served_is_at_rest(*served);
    struct buffer text = {0};
    buffer_printf(&text, "%s: %zu open file%s", folder_commons(supervision->folder)->root.path,
                  open, open == 1 ? "" : "s");
    report(supervision, text);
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
    buffer_printf(&text, " chunks");
    report(supervision, text);
}

static void on_report(uv_timer_t *timer)
{
    struct supervision *supervision = timer->data;
    if (supervision->served == NULL) {
        report_folder(supervision);
    } else if (!supervision->asking && served_store(supervision->served) != NULL) {
        supervision->asking = true;
        served_ask(supervision->served, OPERATION_STATUS, on_status, supervision);
    }
}

struct supervision *supervision_start(struct folder *folder)
{
    assert(loop_is_this_thread());
    if (!service_supervised())
        return NULL;
    uv_loop_t *loop = folder_commons(folder)->loop;
    struct served *served = folder_only_file(folder);
    struct supervision *supervision = memory_zeroed(sizeof *supervision);
    *supervision = (struct supervision){
        .served = served, .folder = folder, .watchdog.data = served, .report.data = supervision};
    uv_timer_init(loop, &supervision->watchdog);
    uv_timer_init(loop, &supervision->report);
    service_notify("READY=1");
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
