#include "rescue/plan.h"

#include "base/endian.h"
#include "base/os/os.h"
#include "daemon/format/fields.h"
#include "rescue/report.h"
#include "rescue/survey.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

/* The first byte of a message from the child. */
enum tag {
    TAG_REPORT, /* JSON, which replaces any before it */
    TAG_PATCH,  /* its offset, then its bytes */
    TAG_DONE,   /* the new length */
    TAG_ADVICE, /* the struct */
    TAG_SCAN,   /* how much is done, then the total */
};

static void send_tagged(struct child *parent, enum tag tag, uint64_t number, const void *bytes,
                        size_t size)
{
    struct buffer message = {0};
    put_number(&message, tag, 1);
    put_number(&message, number, 8);
    buffer_add(&message, bytes, size);
    child_send(parent, message.items, message.count);
    vec_free(&message);
}

static void send_report(void *parent, const json_t *report)
{
    char *text = json_dumps(report, JSON_COMPACT);
    send_tagged(parent, TAG_REPORT, 0, text, strlen(text));
    free(text);
}

static void send_scan(void *parent, uint64_t done, uint64_t total)
{
    send_tagged(parent, TAG_SCAN, done, &total, sizeof total);
}

/* The file is the standard input, and the one message is the request. Its pointers are the
 * parent's, so the healthy file is an argument. */
static int work(char **arguments, struct child *parent, struct error *err)
{
    struct survey_request request;
    memcpy(&request, child_receive(parent)->items, sizeof request);
    request.options.like = arguments[0];
    request.options.show_scan = send_scan;
    request.options.context = parent;
    request.checkpoint = send_report;
    struct plan plan = {0};
    struct draft *draft = draft_open(STDIN_FILENO, request.length, child_progress);
    if (survey_run(draft, &request, &plan, err) != 0)
        return -1;
    send_report(parent, plan.report);
    send_tagged(parent, TAG_ADVICE, 0, &plan.advice, sizeof plan.advice);
    vec_foreach (patch, &plan.patches)
        send_tagged(parent, TAG_PATCH, patch->offset, patch->bytes.items, patch->bytes.count);
    send_tagged(parent, TAG_DONE, plan.new_length, "", 0);
    return 0;
}

const struct child_job rescue_survey_job = {"survey", work, CHILD_TIMEOUT};

static void receive(struct plan *plan, const struct rescue_options *options, const char *bytes,
                    size_t size)
{
    uint64_t number = load64(bytes + 1);
    const char *body = bytes + 9;
    size -= 9;
    if (bytes[0] == TAG_REPORT) {
        json_decref(plan->report);
        plan->report = json_loadb(body, size, 0, NULL);
    } else if (bytes[0] == TAG_PATCH) {
        struct patch patch = {.offset = number};
        buffer_add(&patch.bytes, body, size);
        vec_push(&plan->patches, patch);
    } else if (bytes[0] == TAG_ADVICE) {
        memcpy(&plan->advice, body, sizeof plan->advice);
    } else if (bytes[0] == TAG_SCAN) {
        uint64_t total;
        memcpy(&total, body, sizeof total);
        if (options->show_scan != NULL)
            options->show_scan(options->context, number, total);
    } else {
        plan->new_length = number;
    }
}

static int run_child(int fd, const struct survey_request *request, struct plan *plan,
                     struct error *err)
{
    struct child *child;
    const char *arguments[] = {request->options.like, NULL};
    if (child_start(&rescue_survey_job, arguments, fd, &child, err) != 0)
        return -1;
    child_send(child, request, sizeof *request);
    for (const struct buffer *message; (message = child_receive(child)) != NULL;)
        receive(plan, &request->options, message->items, message->count);
    int result = child_finish(child, err);
    os_bypass_cache(fd, false); /* which it shares with a child that may have died in a scan */
    return result;
}

int plan_make(int fd, const struct rescue_options *options, bool thorough, struct plan *plan,
              struct error *err)
{
    *plan = (struct plan){.report = report_new()};
    struct stat status;
    if (fstat(fd, &status) != 0)
        return error_set(err, ERROR_STORAGE, "%s", strerror(errno));
    plan->old_length = (uint64_t)status.st_size;
    struct survey_request request = {
        .length = plan->old_length, .options = *options, .thorough = thorough};
    int result = run_child(fd, &request, plan, err);
    if (result != 0 && err->code == ERROR_CORRUPT) {
        error_clear(err);
        request.crashes = true;
        result = run_child(fd, &request, plan, err);
    }
    if (result != 0) {
        if (err->code != ERROR_CORRUPT)
            return -1;
        report_hopeless(plan->report, "Its metadata is damaged: %s.", err->message);
        error_clear(err);
    }
    if (plan->new_length == 0 && !plan->advice.awaits_scan) {
        patches_free(&plan->patches);
        json_array_clear(json_object_get(plan->report, "fixes"));
    }
    return 0;
}

void plan_free(struct plan *plan)
{
    json_decref(plan->report);
    patches_free(&plan->patches);
}
