#include "base/ownership.h"

#include "base/clock.h"
#include "base/list.h"
#include "base/log.h"
#include "base/os/os.h"
#include "base/path.h"
#include "base/takeover.h"

#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#define LEASE_SECONDS 10.0
/* A lack of descriptors is no fault of the disk, so a change waits a minute for one. */
#define DESCRIPTOR_TRIES 600
#define DESCRIPTOR_PAUSE_SECONDS 0.1
#define KEEPER_STACK (256 * KIB)

struct ownership {
    struct link link; /* in `everyone` */
    unsigned users;   /* these two are under the process mutex */
    char *file;
    char *path; /* the record's */
    bool local;
    bool displaced;
    int cannot_record; /* why there is no record, if that forbids changes: a negative errno */

    _Atomic double valid_until; /* by os_elapsed */
    atomic_bool had_record;
    atomic_bool lost;
    atomic_bool has_changed;

    /* What a look needs. No call that may wait for the disk is made under it. */
    pthread_mutex_t look_mutex;
    struct lease looked_for;
    int fd; /* or -1. It is written only under both mutexes. */

    pthread_mutex_t write_mutex; /* for the rest, and for writing the record */
    struct lease lease;
    json_t *facts;
    struct owner_record inherited; /* of an owner who had ended */
    bool retracted;
    bool ending;
    pthread_cond_t ends;
    bool has_keeper;
    pthread_t keeper;
};

static pthread_mutex_t process_mutex = PTHREAD_MUTEX_INITIALIZER;
static struct link everyone = {&everyone, &everyone};
static char *process_addresses;

static double lease_seconds(void)
{
    const char *text = getenv("H5WRITERD_LEASE_SECONDS");
    double seconds = text != NULL ? strtod(text, NULL) : 0;
    return seconds >= 1 && seconds <= 3600 ? seconds : LEASE_SECONDS;
}

static bool is_lent(const json_t *facts)
{
    return json_is_true(json_object_get(facts, "lent"));
}

/* Looking at the record */

enum sight {
    SIGHT_OURS,
    SIGHT_NONE,    /* no record that speaks against us */
    SIGHT_ANOTHER, /* that of an owner whom only the record holds back */
};

/* The record's path now, if its folder was moved. */
static bool follow_folder(const struct ownership *ownership, int fd, char path[PATH_MAX])
{
    const char *name = fd >= 0 && os_descriptor_path(fd, path) == 0 ? strrchr(path, '/') : NULL;
    return name != NULL && strcmp(name, strrchr(ownership->path, '/')) == 0;
}

/* On a local disk this needs no descriptor, since a newcomer from elsewhere replaces the file. */
static bool has_its_name(int fd, const char *path)
{
    struct stat held;
    struct stat named;
    return fstat(fd, &held) == 0 && stat(path, &named) == 0 && held.st_ino == named.st_ino;
}

/* Returns a negative errno if it cannot tell. `path` gets that of a record which is ours. */
static int look(struct ownership *ownership, enum sight *sight, char path[PATH_MAX])
{
    pthread_mutex_lock(&ownership->look_mutex);
    uint64_t id = ownership->looked_for.id;
    int fd = ownership->fd;
    pthread_mutex_unlock(&ownership->look_mutex);

    struct owner_record found = owner_record_read(ownership->path, !ownership->local);
    if (!owner_record_has(&found, id) && follow_folder(ownership, fd, path) &&
        strcmp(path, ownership->path) != 0) {
        owner_record_clear(&found);
        found = owner_record_read(path, !ownership->local);
    } else {
        (void)snprintf(path, PATH_MAX, "%s", ownership->path);
    }
    bool is_absent = found.error == ENOENT || found.error == ESTALE;
    bool is_unread = found.error != 0 && found.error != EEXIST && !is_absent;
    bool is_ours =
        owner_record_has(&found, id) || (is_unread && ownership->local && has_its_name(fd, path));
    bool is_needed = !ownership->local || fd >= 0;
    int result = is_unread && !is_ours && is_needed ? -found.error : 0;
    if (is_ours)
        *sight = SIGHT_OURS;
    else if (ownership->local)
        *sight = found.has_lease && !found.lease.local ? SIGHT_ANOTHER : SIGHT_NONE;
    else
        *sight = is_absent ? SIGHT_NONE : SIGHT_ANOTHER;
    owner_record_clear(&found);
    return result;
}

static void extend(struct ownership *ownership, double looked_at)
{
    pthread_mutex_lock(&ownership->look_mutex);
    ownership->valid_until =
        fmax(ownership->valid_until, looked_at + ownership->looked_for.seconds);
    pthread_mutex_unlock(&ownership->look_mutex);
}

/* Applies the rule. A record that has vanished was deleted by hand, unless our time had run out:
 * another owner may then have come and gone. */
static int renew_right(struct ownership *ownership, enum sight *sight)
{
    char path[PATH_MAX];
    double looked_at = os_elapsed();
    int result = look(ownership, sight, path);
    if (result != 0)
        return result;
    bool too_late = os_elapsed() >= ownership->valid_until && ownership->had_record;
    if (*sight == SIGHT_ANOTHER || (*sight == SIGHT_NONE && too_late))
        ownership->lost = true;
    else if (*sight == SIGHT_OURS || ownership->local)
        extend(ownership, looked_at);
    return ownership->lost ? -OWNERSHIP_LOST : 0;
}

int ownership_confirm(struct ownership *ownership)
{
    int result = ownership->lost ? -OWNERSHIP_LOST : 0;
    enum sight sight;
    for (int tries = 1;
         result == 0 && ownership->cannot_record == 0 && os_elapsed() >= ownership->valid_until;
         tries++) {
        result = renew_right(ownership, &sight);
        if ((result == -EMFILE || result == -ENFILE) && tries < DESCRIPTOR_TRIES) {
            clock_pause(DESCRIPTOR_PAUSE_SECONDS);
            result = 0;
        }
    }
    return result;
}

int ownership_permit(struct ownership *ownership)
{
    return ownership->cannot_record != 0 ? ownership->cannot_record : ownership_confirm(ownership);
}

void ownership_note_change(struct ownership *ownership)
{
    if (!atomic_exchange(&ownership->has_changed, true) && ownership->cannot_record != 0)
        log_line("%s cannot be changed without its record, %s: %s. Mend the permissions",
                 ownership->file, ownership->path, strerror(-ownership->cannot_record));
}

bool ownership_has_displaced(const struct ownership *ownership)
{
    return ownership->displaced;
}

/* Writing the record. These need the write mutex. */

static void replace_descriptor(struct ownership *ownership, int fd)
{
    pthread_mutex_lock(&ownership->look_mutex);
    int old = ownership->fd;
    ownership->fd = fd;
    ownership->looked_for = ownership->lease;
    pthread_mutex_unlock(&ownership->look_mutex);
    if (old >= 0)
        close(old);
}

static int make_record(struct ownership *ownership, struct takeover *takeover)
{
    replace_descriptor(ownership, -1); /* to FUSE, its lock is on any file of that name */
    takeover->file = ownership->file;
    takeover->path = ownership->path;
    takeover->facts = ownership->facts;
    takeover->lease = ownership->lease;
    int result = takeover_run(takeover);
    if (result != 0)
        return result;
    ownership->lease = takeover->lease;
    replace_descriptor(ownership, takeover->fd);
    ownership->had_record = true;
    extend(ownership, takeover->taken_at);
    return 0;
}

/* Shows life, and makes the record anew if it has gone, or could not be made before. */
static int renew(struct ownership *ownership)
{
    enum sight sight;
    int result = renew_right(ownership, &sight);
    if (result != 0)
        return result;
    if (sight == SIGHT_OURS && ownership->fd >= 0) {
        ownership->lease.beat++;
        return takeover_write(ownership->fd, &ownership->lease, ownership->facts);
    }
    struct takeover takeover = {0};
    result = make_record(ownership, &takeover);
    owner_record_clear(&takeover.earlier);
    if (result != 0 && ownership->local)
        ownership->had_record = false;
    return result;
}

static void *keep(void *context)
{
    struct ownership *ownership = context;
    os_name_thread("owner");
    pthread_mutex_lock(&ownership->write_mutex);
    while (!ownership->ending && !ownership->lost) {
        struct timespec until;
        clock_gettime(CLOCK_REALTIME, &until);
        double seconds =
            (double)until.tv_nsec / 1e9 + ownership->lease.seconds / RENEWALS_IN_A_LEASE;
        until = (struct timespec){until.tv_sec + (time_t)seconds, (long)(fmod(seconds, 1) * 1e9)};
        /* A failed renewal is tried again. A change that cannot wait for that gives the error. */
        if (pthread_cond_timedwait(&ownership->ends, &ownership->write_mutex, &until) != 0)
            (void)renew(ownership);
    }
    pthread_mutex_unlock(&ownership->write_mutex);
    return NULL;
}

/* Without the thread the file is still safe, but another host may take it from us. */
static void start_keeper(struct ownership *ownership)
{
    pthread_attr_t small;
    sigset_t all;
    sigset_t before;
    pthread_attr_init(&small);
    (void)pthread_attr_setstacksize(&small, KEEPER_STACK);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    ownership->has_keeper = pthread_create(&ownership->keeper, &small, keep, ownership) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&small);
}

/* Taking and releasing */

static struct ownership *ownership_new(const char *file)
{
    struct ownership *ownership = memory_zeroed(sizeof *ownership);
    ownership->file = memory_string(file);
    ownership->path = text_format("%s" OWNER_SUFFIX, file);
    ownership->local = path_file_system(file).local;
    ownership->users = 1;
    ownership->fd = -1;
    ownership->lease = (struct lease){.seconds = lease_seconds(), .local = ownership->local};
    if (os_random(&ownership->lease.id, sizeof ownership->lease.id) != 0)
        abort();
    ownership->looked_for = ownership->lease;
    list_init(&ownership->link);
    pthread_mutex_init(&ownership->look_mutex, NULL);
    pthread_mutex_init(&ownership->write_mutex, NULL);
    pthread_cond_init(&ownership->ends, NULL);

    struct owner_record found = owner_record_read(ownership->path, false);
    pthread_mutex_lock(&process_mutex);
    ownership->facts =
        owner_facts(process_addresses != NULL ? process_addresses : "", is_lent(found.json));
    pthread_mutex_unlock(&process_mutex);
    owner_record_clear(&found);
    return ownership;
}

static void ownership_free(struct ownership *ownership)
{
    if (ownership->fd >= 0)
        close(ownership->fd);
    pthread_cond_destroy(&ownership->ends);
    pthread_mutex_destroy(&ownership->write_mutex);
    pthread_mutex_destroy(&ownership->look_mutex);
    owner_record_clear(&ownership->inherited);
    json_decref(ownership->facts);
    free(ownership->path);
    free(ownership->file);
    free(ownership);
}

static int refuse_busy(const char *file, const struct owner_record *record, struct error *err)
{
    error_format(err, ERROR_BUSY, "%s is already being written through h5writerd", file);
    char *owner = owner_record_describe(record);
    if (owner != NULL)
        error_suffix(err, "%s", owner);
    free(owner);
    return error_advise(err, "Connect to that daemon, or end it there");
}

static int explain(const struct ownership *ownership, int result, struct error *err)
{
    if (result == -EEXIST)
        return error_set(err, ERROR_REFUSED, "%s is not an owner's record. Move it away",
                         ownership->path);
    if (result == -ENOSPC || result == -EDQUOT)
        return error_set(err, ERROR_NO_SPACE, "cannot write %s: %s. Free some space",
                         ownership->path, strerror(-result));
    return error_set(err, ERROR_STORAGE, "cannot write %s: %s", ownership->path, strerror(-result));
}

/* Decides what becomes of a taker that has got no record. */
static int do_without_record(struct ownership *ownership, int result,
                             const struct takeover *takeover, struct error *err)
{
    const struct owner_record *earlier = &takeover->earlier;
    if (result == -EBUSY)
        return refuse_busy(ownership->file, earlier, err);
    bool is_forbidden = result == -EACCES || result == -EPERM || result == -EROFS ||
                        result == -ENAMETOOLONG || result == -ENOENT;
    /* We cannot tell whether an owner elsewhere has ended, or may not replace its record. */
    bool is_elsewhere = takeover->is_hidden || (earlier->has_lease && !earlier->lease.local);
    if (ownership->local && !is_elsewhere)
        extend(ownership, os_elapsed());
    else if (is_forbidden)
        ownership->cannot_record = result;
    else
        return explain(ownership, result, err);
    return 0;
}

int ownership_take(const char *file, bool may_wait, struct ownership **taken, struct error *err)
{
    struct ownership *ownership = ownership_new(file);
    struct takeover takeover = {.may_wait = may_wait};
    int result = make_record(ownership, &takeover);
    if (result == 0 && !takeover.waited) {
        ownership->inherited = takeover.earlier;
        takeover.earlier = (struct owner_record){0};
    }
    ownership->displaced = ownership->lease.displaced;
    if (result != 0)
        result = do_without_record(ownership, result, &takeover, err);
    owner_record_clear(&takeover.earlier);
    if (result != 0) {
        ownership_free(ownership);
        return -1;
    }
    if (ownership->cannot_record == 0)
        start_keeper(ownership);
    pthread_mutex_lock(&process_mutex);
    list_append(&everyone, &ownership->link);
    pthread_mutex_unlock(&process_mutex);
    *taken = ownership;
    return 0;
}

static void leave_record(struct ownership *ownership)
{
    const struct owner_record *inherited = &ownership->inherited;
    char path[PATH_MAX];
    enum sight sight = SIGHT_NONE;
    if (ownership->fd < 0 || ownership->lost || look(ownership, &sight, path) != 0 ||
        sight != SIGHT_OURS)
        return;
    bool was_of_use = ownership->retracted || ownership->has_changed;
    if (!was_of_use && ownership->displaced) /* the next owner must take the care that we did not */
        return;
    if (!was_of_use && inherited->json != NULL)
        (void)owner_record_write(ownership->fd, inherited->has_lease ? &inherited->lease : NULL,
                                 inherited->json);
    else if (!ownership->retracted && is_lent(ownership->facts))
        (void)owner_record_write(ownership->fd, NULL, ownership->facts);
    else
        (void)unlink(path);
}

void ownership_release(struct ownership *ownership)
{
    pthread_mutex_lock(&process_mutex);
    bool is_last = --ownership->users == 0;
    if (is_last)
        list_leave(&ownership->link);
    pthread_mutex_unlock(&process_mutex);
    if (!is_last)
        return;
    pthread_mutex_lock(&ownership->write_mutex);
    ownership->ending = true;
    pthread_cond_signal(&ownership->ends);
    pthread_mutex_unlock(&ownership->write_mutex);
    if (ownership->has_keeper)
        pthread_join(ownership->keeper, NULL);
    leave_record(ownership);
    ownership_free(ownership);
}

/* What the record says */

void ownership_set_addresses(const char *addresses)
{
    pthread_mutex_lock(&process_mutex);
    free(process_addresses);
    process_addresses = memory_string(addresses);
    pthread_mutex_unlock(&process_mutex);
}

/* This process's hold on the file, or else one that is taken for the moment, or NULL. */
static struct ownership *borrow(const char *file, struct error *err)
{
    struct ownership *found = NULL;
    pthread_mutex_lock(&process_mutex);
    for (struct link *at = everyone.next; at != &everyone; at = at->next) {
        struct ownership *each = MEMBER_OF(at, struct ownership, link);
        if (strcmp(each->file, file) == 0 && (found == NULL || each->had_record))
            found = each;
    }
    if (found != NULL)
        found->users++;
    pthread_mutex_unlock(&process_mutex);
    return found != NULL || ownership_take(file, false, &found, err) == 0 ? found : NULL;
}

int ownership_announce(const char *file, const char *addresses, bool lent, struct error *err)
{
    struct ownership *ownership = borrow(file, err);
    if (ownership == NULL)
        return -1;
    pthread_mutex_lock(&ownership->write_mutex);
    json_decref(ownership->facts);
    ownership->facts = owner_facts(addresses, lent);
    ownership->retracted = false;
    ownership->has_changed = true;
    int result = ownership->cannot_record != 0 ? ownership->cannot_record : renew(ownership);
    if (result == 0 && lent && os_sync(ownership->fd) != 0) /* the next start relies on this one */
        result = -errno;
    pthread_mutex_unlock(&ownership->write_mutex);
    if (result != 0)
        explain(ownership, result, err);
    ownership_release(ownership);
    return result == 0 ? 0 : -1;
}

void ownership_retract(const char *file)
{
    struct error ignored = {0};
    struct ownership *ownership = borrow(file, &ignored);
    if (ownership != NULL) {
        pthread_mutex_lock(&ownership->write_mutex);
        ownership->retracted = true;
        pthread_mutex_unlock(&ownership->write_mutex);
        ownership_release(ownership);
    }
    error_clear(&ignored);
}
