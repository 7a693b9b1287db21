#include "rescue/rescue.h"

#include "base/os/os.h"
#include "base/path.h"
#include "daemon/adopt/adopt.h"
#include "daemon/h5/marks.h"
#include "daemon/journal/recovery.h"
#include "rescue/journals.h"
#include "rescue/report.h"
#include "rescue/stores.h"
#include "rescue/undo.h"
#include "rescue/writers.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

static int open_to_read(const char *path, struct error *err)
{
    int fd = path_open(path, O_RDONLY);
    if (fd < 0)
        return error_set(err, errno == ENOENT ? ERROR_UNAVAILABLE : ERROR_REFUSED,
                         "cannot open %s: %s", path, strerror(errno));
    struct stat status;
    if (fstat(fd, &status) == 0 && S_ISREG(status.st_mode))
        return fd;
    close(fd);
    return error_set(err, ERROR_REFUSED, "%s is not a regular file", path);
}

/* Locks the file as libhdf5's writers do. A file that cannot be written may still need nothing, so
 * it is then left open for reading, with the cause in `*denial`. */
static int open_to_repair(const char *path, int *denial, struct error *err)
{
    int fd = open_to_read(path, err);
    if (fd < 0)
        return -1;
    char *writer = writers_find(fd);
    if (writer != NULL) {
        error_format(err, ERROR_BUSY, "%s is open for writing in %s. Let it finish, or stop it",
                     path, writer);
        free(writer);
        close(fd);
        return -1;
    }
    int writable = path_open(path, O_RDWR);
    *denial = writable < 0 ? errno : 0;
    if (writable >= 0) {
        close(fd);
        fd = writable;
    }
    if (os_lock(fd, true) != 0 && errno == EWOULDBLOCK) {
        close(fd);
        return error_set(err, ERROR_BUSY, "%s is open in another process. Close it there", path);
    }
    signal(SIGXFSZ, SIG_IGN);
    return fd;
}

static int check_writable(const char *path, int denial, struct error *err)
{
    if (denial == 0)
        return 0;
    return error_set(err, ERROR_REFUSED, "cannot write %s: %s. Make it writable, or repair a copy",
                     path, strerror(denial));
}

/* Advises a repair only if that could run. `undo_trouble` is why FILE.undo could not be read. */
static void advise_repair(const char *path, const struct rescue_options *options,
                          const struct error *undo_trouble, json_t *report)
{
    char *copy = memory_string(path);
    if (undo_trouble->code != ERROR_NONE)
        report_add(report, "notes", "repair cannot run yet: %s.", undo_trouble->message);
    else if (faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) != 0 ||
             faccessat(AT_FDCWD, dirname(copy), W_OK, AT_EACCESS) != 0)
        report_add(report, "notes",
                   "repair cannot run here, since it writes to the file and to its folder: %s. "
                   "Make them writable, or repair a copy.",
                   strerror(errno));
    else
        report_next_repair(report, path, options);
    free(copy);
}

static int diagnose(const char *path, int fd, const struct rescue_options *options, json_t **report,
                    struct error *err)
{
    enum undo_state undo;
    struct error undo_trouble = {0};
    undo_inspect(path, fd, &undo, &undo_trouble);
    struct plan plan = {0};
    int result = 0;
    if (undo == UNDO_PARTIAL) {
        plan.report = report_new();
        report_add(plan.report, "problems", "A repair of it was interrupted.");
        report_add(plan.report, "fixes", "Take that repair back, and start it again.");
    } else {
        result = plan_make(fd, options, options->read_all, &plan, err);
    }
    if (report_count(plan.report, "fixes") > 0)
        advise_repair(path, options, &undo_trouble, plan.report);
    if (plan.advice.can_read_more)
        report_advise_reading(plan.report, path);
    *report = result == 0 ? json_incref(plan.report) : NULL;
    plan_free(&plan);
    error_clear(&undo_trouble);
    return result == 0 ? 0 : error_wrap(err, "%s", path);
}

int rescue_doctor(const char *path, const struct rescue_options *options, json_t **report,
                  struct error *err)
{
    int fd = open_to_read(path, err);
    if (fd < 0)
        return -1;
    int result = 0;
    char *writer = writers_find(fd);
    if (writer == NULL && recovery_finds_sidecar(io_system(), path, JOURNAL_SUFFIX)) {
        *report = report_new();
        result = journals_doctor(path, *report, err);
        if (result != 0)
            json_decref(*report);
    } else if (stores_include(path)) {
        *report = report_new();
        stores_doctor(path, options, writer, *report);
    } else if (writer != NULL) {
        *report = report_new();
        report_writer(*report, path, writer);
    } else {
        result = diagnose(path, fd, options, report, err);
    }
    free(writer);
    close(fd);
    return result;
}

/* A store ends the search for unlisted data, and takes inferred rows for committed ones. */
static void advise_refilling(const char *path, const struct plan *plan)
{
    json_t *report = plan->report;
    struct error refusal = {0};
    if (report_count(report, "beyond_repair") == 0 && report_unflushed_bytes(report) == 0 &&
        !plan->advice.can_guess && !plan->advice.lacks_headers && !plan->advice.has_strays &&
        report_count(report, "inferred_rows") == 0 && adopt_check(path, &refusal) == 0)
        report_next(report, "adopt", path);
    else
        report_add(report, "notes",
                   "If you write the lost rows again, delete the attribute " MARK_MISSING
                   " afterwards.");
    error_clear(&refusal);
}

static int mend(const char *path, int fd, int denial, const struct rescue_options *options,
                struct plan *plan, struct error *err)
{
    enum undo_state undo;
    if (undo_inspect(path, fd, &undo, err) != 0)
        return -1;
    /* Guessing needs the remains of the index that an earlier repair replaced. */
    if ((undo == UNDO_PARTIAL || (undo == UNDO_FINISHED && options->guess)) &&
        (check_writable(path, denial, err) != 0 || undo_restore(path, fd, err) != 0))
        return -1;
    if (plan_make(fd, options, true, plan, err) != 0)
        return error_wrap(err, "%s", path);
    if (report_count(plan->report, "fixes") == 0)
        return 0;
    if (check_writable(path, denial, err) != 0 || undo_apply(path, fd, plan, err) != 0)
        return -1;
    if (undo == UNDO_STALE || (undo == UNDO_FINISHED && !options->guess))
        report_add(plan->report, "notes", "%s.undo, of an earlier repair, was replaced.", path);
    report_add(plan->report, "notes", "The old bytes are in %s.undo, for repair --undo.", path);
    /* The tiles of a dataset that is out of reach would be taken for the missing ones. */
    if (plan->advice.can_guess && plan->advice.guess_fits && !plan->advice.lacks_headers &&
        report_count(plan->report, "beyond_repair") == 0)
        report_next(plan->report,
                    options->read_all ? "repair --guess --read-all" : "repair --guess", path);
    else if (report_count(plan->report, "lost_rows") > 0)
        advise_refilling(path, plan);
    return 0;
}

/* Before anything is taken back, and so that its flaws are not blamed on the broken file. */
static int check_healthy(const char *path, struct error *err)
{
    int fd = open_to_read(path, err);
    if (fd < 0)
        return -1;
    struct plan plan;
    int result = plan_make(fd, &(struct rescue_options){0}, false, &plan, err);
    const json_t *problem = json_array_get(json_object_get(plan.report, "problems"), 0);
    if (result == 0 && problem != NULL)
        result = error_set(err, ERROR_REFUSED,
                           "--like needs a healthy file, and %s is not. %s Name another", path,
                           json_string_value(problem));
    plan_free(&plan);
    close(fd);
    return result;
}

static int repair_contents(const char *path, const struct rescue_options *options, json_t **report,
                           struct error *err)
{
    if (stores_include(path))
        return stores_repair(path, options, report, err);
    int denial;
    int fd = open_to_repair(path, &denial, err);
    if (fd < 0)
        return -1;
    if (options->discard_edits) {
        close(fd);
        return error_set(
            err, ERROR_USAGE,
            "--discard-edits is for stores, and %s has no manifest. Repair it without that option",
            path);
    }
    struct plan plan = {0};
    int result = mend(path, fd, denial, options, &plan, err);
    if (plan.advice.can_read_more)
        report_advise_reading(plan.report, path);
    *report = result == 0 ? json_incref(plan.report) : NULL;
    plan_free(&plan);
    close(fd);
    return result;
}

int rescue_repair(const char *path, const struct rescue_options *options, json_t **report,
                  struct error *err)
{
    json_t *of_journal = report_new();
    int result = 0;
    if (options->like != NULL && stores_include(path))
        result = error_set(err, ERROR_USAGE,
                           "%s is a store, whose manifest says more than --like can. Repair it "
                           "without that option",
                           path);
    else if (options->like != NULL)
        result = check_healthy(options->like, err);
    if (result == 0 && recovery_finds_sidecar(io_system(), path, JOURNAL_SUFFIX))
        result = journals_repair(path, of_journal, err);
    if (result == 0)
        result = repair_contents(path, options, report, err);
    if (result == 0)
        report_put_first(*report, of_journal);
    json_decref(of_journal);
    return result;
}

static int take_back(const char *path, int fd, int denial, struct error *err)
{
    enum undo_state undo;
    if (undo_inspect(path, fd, &undo, err) != 0)
        return -1;
    if (undo == UNDO_ABSENT)
        return error_set(err, ERROR_REFUSED, "there is no %s.undo, so no repair to take back",
                         path);
    if (undo == UNDO_STALE)
        return error_set(err, ERROR_REFUSED,
                         "%s has changed since its repair, so the old bytes would damage it", path);
    return check_writable(path, denial, err) != 0 ? -1 : undo_restore(path, fd, err);
}

int rescue_undo(const char *path, json_t **report, struct error *err)
{
    if (stores_include(path))
        return error_set(
            err, ERROR_REFUSED,
            "%s is a store, whose header follows from its manifest: there is no repair "
            "to take back. If it was adopted after a repair, run adopt --undo first",
            path);
    int denial;
    int fd = open_to_repair(path, &denial, err);
    if (fd < 0)
        return -1;
    int result = take_back(path, fd, denial, err);
    close(fd);
    if (result == 0) {
        *report = report_new();
        report_add(*report, "fixes", "Put back the bytes from before the repair.");
    }
    return result;
}
