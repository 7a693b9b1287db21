#include "base/takeover.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/os/os.h"
#include "base/path.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

/* In leases: how long a record must stand still to be replaced, and how long ours must then be in
 * place. What the second has beyond one lease allows for the caches of the old owner's host. */
#define STILL_LEASES 2.0
#define SETTLING_LEASES 1.5
#define LOOKS_IN_A_LEASE 20
/* An owner who is alive and well has shown it by then. */
#define LIVELY_LEASES (2.0 / RENEWALS_IN_A_LEASE)
/* Whoever makes a record writes it at once. An empty one on a local disk gets this long. */
#define WRITING_SECONDS 1.0
#define TRIES 40
#define PAUSE_SECONDS 0.05

enum lock {
    LOCK_IS_OURS,
    LOCK_IS_TAKEN,
    LOCK_IS_UNKNOWN, /* the file system has no locks, or we may not write the record */
};

static bool is_locked(int fd)
{
    struct flock held = {.l_type = F_WRLCK};
    return fcntl(fd, F_GETLK, &held) == 0 && held.l_type != F_UNLCK;
}

static enum lock lock_record(int fd)
{
    struct os_file_system disk;
    int result = os_lock_past_end(fd);
    /* A lock on all of the record will do, unless it keeps others from reading it. */
    if (result != 0 && errno == EOPNOTSUPP && os_file_system(fd, &disk) == 0 &&
        !disk.mandatory_locks)
        result = os_lock(fd, true);
    if (result == 0)
        return LOCK_IS_OURS;
    bool taken = errno == EWOULDBLOCK || (errno == EBADF && is_locked(fd));
    return taken ? LOCK_IS_TAKEN : LOCK_IS_UNKNOWN;
}

static void close_record(struct takeover *takeover)
{
    if (takeover->fd >= 0)
        close(takeover->fd);
    takeover->fd = -1;
}

int takeover_write(int fd, const struct lease *lease, const json_t *facts)
{
    int result = owner_record_write(fd, lease, facts);
    return result == 0 && !lease->local && os_sync_data(fd) != 0 ? -errno : result;
}

static int write_ours(struct takeover *takeover, bool settled)
{
    struct stat record;
    if (fstat(takeover->fd, &record) != 0)
        return -errno;
    takeover->lease.device = (uint64_t)record.st_dev;
    takeover->lease.settled = settled;
    takeover->lease.beat++;
    return takeover_write(takeover->fd, &takeover->lease, takeover->facts);
}

/* -EAGAIN if somebody else has been quicker. */
static int check_it_is_ours(struct takeover *takeover)
{
    takeover->taken_at = os_elapsed();
    struct owner_record found = owner_record_read(takeover->path, !takeover->lease.local);
    bool ours = owner_record_has(&found, takeover->lease.id);
    owner_record_clear(&found);
    return ours ? 0 : -EAGAIN;
}

/* Waits, with signs of life, until no earlier look at the record lets anybody else write. */
static int settle(struct takeover *takeover)
{
    double seconds = takeover->lease.seconds;
    for (double end = os_elapsed() + SETTLING_LEASES * seconds; os_elapsed() < end;) {
        clock_pause(seconds / LOOKS_IN_A_LEASE);
        if (check_it_is_ours(takeover) != 0)
            return -EAGAIN;
        (void)write_ours(takeover, false);
    }
    takeover->waited = takeover->lease.displaced = true;
    int result = write_ours(takeover, true);
    return result == 0 ? check_it_is_ours(takeover) : result;
}

/* Whoever may write the file must be able to heed its record, whatever our umask is. */
static void let_users_of_file_read(const struct takeover *takeover)
{
    struct stat file;
    struct stat record;
    if (stat(takeover->file, &file) == 0 && fstat(takeover->fd, &record) == 0 &&
        (file.st_mode & ~record.st_mode & 0444) != 0)
        (void)fchmod(takeover->fd, (record.st_mode & 0777) | (file.st_mode & 0444));
}

/* Makes a record at `path`, where there must be none. */
static int create(struct takeover *takeover, const char *path, bool settled)
{
    takeover->fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (takeover->fd < 0)
        return -errno;
    let_users_of_file_read(takeover);
    /* Another taker holds the lock only while it waits for us to write. */
    for (int tries = 0; lock_record(takeover->fd) == LOCK_IS_TAKEN; tries++) {
        if (tries == TRIES * LOOKS_IN_A_LEASE)
            return -EAGAIN;
        clock_pause(PAUSE_SECONDS / LOOKS_IN_A_LEASE);
    }
    int result = write_ours(takeover, settled);
    if (result != 0)
        (void)unlink(path);
    return result;
}

/* The old record is renamed over, and not written over. Whatever its owner still writes to it is
 * then seen by nobody. */
static int displace(struct takeover *takeover)
{
    char *draft = text_format("%.*s/h5writerd" OWNER_SUFFIX "-%s",
                              (int)(strrchr(takeover->path, '/') - takeover->path), takeover->path,
                              text_hex(takeover->lease.id).text);
    int result = create(takeover, draft, false);
    if (result == 0 && rename(draft, takeover->path) != 0)
        result = -errno;
    if (result != 0)
        (void)unlink(draft);
    free(draft);
    return result == 0 ? settle(takeover) : result;
}

static bool is_same(const struct owner_record *one, const struct owner_record *other)
{
    return one->error == other->error && one->text.count == other->text.count &&
           memcmp(one->text.items, other->text.items, one->text.count) == 0;
}

/* Returns 0 if the record stands still for so long, and -EBUSY if its owner renews it. */
static int watch(struct takeover *takeover, double seconds)
{
    struct owner_record *earlier = &takeover->earlier;
    for (double end = os_elapsed() + seconds; os_elapsed() < end;) {
        clock_pause(seconds / STILL_LEASES / LOOKS_IN_A_LEASE);
        struct owner_record found = owner_record_read(takeover->path, true);
        bool same = is_same(earlier, &found);
        bool renewed = earlier->has_lease && found.has_lease && found.lease.id == earlier->lease.id;
        owner_record_clear(same || !renewed ? &found : earlier);
        if (!same && renewed)
            *earlier = found;
        if (!same)
            return renewed ? -EBUSY : -EAGAIN;
    }
    return 0;
}

/* Whether the kernel that has the lock's last holder, if it lives, is ours, and has told us. */
static bool owner_has_ended(const struct takeover *takeover, enum lock lock)
{
    const struct owner_record *earlier = &takeover->earlier;
    bool local = takeover->lease.local;
    if (earlier->json == NULL)
        return false;
    if (!earlier->has_lease) /* it was given up, or is of a release that has only locks */
        return local || owner_record_is_of_this_boot(earlier);
    if (!earlier->lease.settled)
        return false;
    if (local && earlier->lease.local)
        return true;
    struct stat record;
    return lock == LOCK_IS_OURS && owner_record_is_of_this_boot(earlier) &&
           fstat(takeover->fd, &record) == 0 && (uint64_t)record.st_dev == earlier->lease.device;
}

/* The record is written over, and not replaced. If we are held up meanwhile, and another host takes
 * the file, our write then goes to a file that has lost its name. */
static int succeed(struct takeover *takeover)
{
    if ((fcntl(takeover->fd, F_GETFL) & O_ACCMODE) == O_RDONLY) /* it is another user's */
        return unlink(takeover->path) == 0 || errno == ENOENT ? -EAGAIN : -errno;
    takeover->lease.displaced |= takeover->earlier.has_lease && takeover->earlier.lease.displaced;
    int result = write_ours(takeover, true);
    return result == 0 ? check_it_is_ours(takeover) : result;
}

static int wait_and_displace(struct takeover *takeover)
{
    const struct owner_record *earlier = &takeover->earlier;
    close_record(takeover); /* SMB renames over no open file */
    if (!takeover->may_wait)
        return -EBUSY;
    if (earlier->has_lease)
        takeover->lease.seconds = MAX(takeover->lease.seconds, earlier->lease.seconds);
    double seconds = takeover->lease.seconds;
    double first = LIVELY_LEASES * seconds;
    int result = watch(takeover, first);
    if (result != 0)
        return result;
    log_line("%s shows no sign of life. Unless it does, the file is taken over in %.0f s",
             takeover->path, (STILL_LEASES + SETTLING_LEASES) * seconds - first);
    result = watch(takeover, STILL_LEASES * seconds - first);
    return result == 0 ? displace(takeover) : result;
}

/* On a local disk, a record that cannot be read was spoiled by a power cut, or is being made. */
static int outwait_spoiled(struct takeover *takeover)
{
    close_record(takeover);
    int result = watch(takeover, WRITING_SECONDS);
    if (result != 0)
        return result;
    return unlink(takeover->path) == 0 || errno == ENOENT ? -EAGAIN : -errno;
}

static int open_existing(struct takeover *takeover)
{
    takeover->fd = path_open(takeover->path, O_RDWR | O_NOFOLLOW);
    if (takeover->fd < 0 && errno != ENOENT)
        takeover->fd = path_open(takeover->path, O_RDONLY | O_NOFOLLOW);
    if (takeover->fd >= 0)
        return 0;
    return errno == ELOOP || errno == ENXIO ? -EEXIST : -errno; /* a link, or a socket */
}

static int fail_to_read(struct takeover *takeover, int result)
{
    if (result == -ENOENT || result == -ESTALE)
        return -EAGAIN;
    takeover->is_hidden = result != -EEXIST;
    return result;
}

static int meet_existing(struct takeover *takeover)
{
    struct owner_record *earlier = &takeover->earlier;
    int result = open_existing(takeover);
    if (result != 0)
        return fail_to_read(takeover, result);
    enum lock lock = lock_record(takeover->fd);
    *earlier = owner_record_read(takeover->path, !takeover->lease.local);
    if (earlier->error != 0)
        return fail_to_read(takeover, -earlier->error);
    if (lock == LOCK_IS_TAKEN) {
        bool is_elsewhere = earlier->has_lease && !(earlier->lease.local && earlier->lease.settled);
        return takeover->lease.local && !is_elsewhere ? -EALREADY : -EBUSY;
    }
    if (owner_has_ended(takeover, lock))
        return succeed(takeover);
    if (earlier->json == NULL && takeover->lease.local)
        return outwait_spoiled(takeover);
    return wait_and_displace(takeover);
}

static int try_once(struct takeover *takeover)
{
    owner_record_clear(&takeover->earlier);
    int result = create(takeover, takeover->path, true);
    if (result == 0)
        return check_it_is_ours(takeover);
    /* A folder that is full or read-only may have a record all the same. */
    bool exists = result == -EEXIST || (takeover->fd < 0 && access(takeover->path, F_OK) == 0);
    return exists ? meet_existing(takeover) : result;
}

int takeover_run(struct takeover *takeover)
{
    for (int tries = 0; tries < TRIES; tries++) {
        int result = try_once(takeover);
        if (result != 0)
            close_record(takeover);
        if (result != -EAGAIN)
            return result;
        if (tries > 0)
            clock_pause(PAUSE_SECONDS);
    }
    return -EBUSY;
}

bool takeover_finds_live_owner(const char *path, struct owner_record *record)
{
    struct takeover onlooker = {.path = path, .earlier = owner_record_read(path, true)};
    const struct lease *lease = &onlooker.earlier.lease;
    int fd = onlooker.earlier.has_lease ? path_open(path, O_RDONLY | O_NOFOLLOW) : -1;
    bool lives = fd >= 0 && is_locked(fd);
    if (fd >= 0)
        close(fd);
    if (fd >= 0 && !lives && !(lease->local && path_file_system(path).local))
        lives = watch(&onlooker, LIVELY_LEASES * lease->seconds) == -EBUSY;
    *record = onlooker.earlier;
    return lives;
}
