/* Every call that differs between systems, each under a name for what it means to us. The rest of
 * the product is POSIX, as scripts/lint checks, so a port to another system is a port of this
 * folder. sources.am says which files make up the layer of each system.
 *
 * The functions are thin: they allocate nothing, word no messages and use nothing else of ours. Any
 * thread may call them. One that returns an integer fails as a system call does, with -1 and errno.
 * What a system or a disk cannot do fails with EOPNOTSUPP, which on macOS is not ENOTSUP. One that
 * returns nothing is a hint, which a system may ignore. Every new descriptor is closed on exec. */
#ifndef BASE_OS_OS_H
#define BASE_OS_OS_H

#include <errno.h>
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/types.h>

#define UNUSED __attribute__((unused))

/* The result of a system call, which is repeated while signals interrupt it. */
#define OS_RETRY(call)                                                                             \
    __extension__({                                                                                \
        __typeof__(call) os_result;                                                                \
        do                                                                                         \
            os_result = (call);                                                                    \
        while (os_result == -1 && errno == EINTR);                                                 \
        os_result;                                                                                 \
    })

/* A folder in memory, in which every user may make files. Only Linux has it. */
#define OS_MEMORY_FOLDER "/dev/shm"

/* The most to ask of one read or write. macOS refuses 2 GiB, where Linux does a part. */
#define OS_TRANSFER_LIMIT ((size_t)1 << 30)

/* Files */

struct os_file_system {
    const char *name;    /* for people; static */
    uint64_t free_bytes; /* UINT64_MAX if it does not say */
    /* It is known that this kernel sees every open and every lock of its files. */
    bool local;
    bool remote;          /* over a network, where the two kinds of lock may be one */
    bool mandatory_locks; /* a lock fails the reads or writes of its range, as on SMB */
    bool in_memory;       /* so that nothing on it outlasts a restart */
    bool copies_on_write; /* so that a write to reserved blocks may still lack room */
};

int os_file_system(int fd, struct os_file_system *found);
/* When a file was last written, in nanoseconds. */
uint64_t os_modified(const struct stat *file);
/* Has a shared file system ask again for the length and the times of an open file. */
void os_refresh(int fd);
/* The path that an open file has now, which is stale if it has none. */
int os_descriptor_path(int fd, char path[PATH_MAX]);
/* rename(2), but EEXIST if `to` exists. */
int os_rename_exclusive(const char *from, const char *to);

/* Both outlast a power cut, which fsync does not on every system. The first is for a file's bytes
 * and length. The second is for all of a file, or for the entries of a folder. On a share
 * they ask the server for that. They fail on a local disk that cannot be made to do it. */
int os_sync_data(int fd);
int os_sync(int fd);

/* Sets disk blocks aside for a range, or gives them back. Neither changes the file's length. */
int os_reserve(int fd, uint64_t offset, uint64_t size);
int os_punch(int fd, uint64_t offset, uint64_t size);
/* The first offset from `from` on that is data, or in a hole. ENXIO if there is none. Both move the
 * descriptor's position. */
off_t os_next_data(int fd, uint64_t from);
off_t os_next_hole(int fd, uint64_t from);

/* The page cache */

/* While a descriptor bypasses the cache, its reads and writes must be aligned to the disk's
 * sectors, or they may fail with EINVAL. */
int os_bypass_cache(int fd, bool bypass);
/* False also where the system does not say. */
bool os_bypasses_cache(int fd);
/* Drops the clean pages of a range. A size of 0 reaches to the end of the file. */
void os_drop_cache(int fd, uint64_t offset, uint64_t size);
void os_disable_read_ahead(int fd);
/* Waits until the pages of a range are clean. That does not make them durable, and a sync may not
 * report again an error that this has reported. Where no pages can be dropped it does nothing. */
int os_write_back(int fd, uint64_t offset, uint64_t size);

/* Locks, and who has a file open. A lock lasts until its open file is closed, whichever other
 * descriptors of the file the process closes. None waits: a lock that is taken is EWOULDBLOCK. */

/* A lock on a whole file, of the kind that libhdf5 takes. */
int os_lock(int fd, bool exclusive);
void os_unlock(int fd);
/* A lock of the kind that fcntl takes, which on a local disk does not meet os_lock's. EOPNOTSUPP
 * where the two kinds are one. */
int os_lock_range(int fd, bool exclusive);
/* An exclusive lock of that kind on one byte far past any file's end, so that it stands in the way
 * of no read or write, even where locks are mandatory. EOPNOTSUPP on a system that has only one
 * kind, where it would keep libhdf5's readers out. */
int os_lock_past_end(int fd);
/* The process that holds an os_lock_range on the file, or 0. */
pid_t os_range_lock_holder(int fd);

/* 1 if the file is open on this machine other than through `fd`, and 0 if it is not. The second
 * counts only writers, and needs a read-only `fd`. They may fail unless the file is ours, and NFS
 * may give 1 without cause. The process must ignore SIGIO. */
int os_probe_openers(int fd);
int os_probe_writers(int fd);

struct os_process {
    pid_t pid;
    char name[32];
};

/* Looks for a process that has the file open for writing, among those that we may inspect. */
bool os_find_writer(int fd, struct os_process *writer);

/* Sockets */

/* A stream socket. */
int os_socket(int family, bool blocking);
/* Two stream sockets that are connected to each other, and block. */
int os_socket_pair(int ends[2]);
/* A connection, which does not block. */
int os_accept(int listener);
/* send(2) without SIGPIPE. `more` hints that further bytes follow at once. */
ssize_t os_send(int fd, const void *bytes, size_t size, bool more);

/* bind(2) and connect(2) for a Unix socket whose path may be too long for sockaddr_un, which
 * only Linux overcomes. Only our user can connect to a socket that is bound in this way. */
int os_bind_unix(int fd, const char *path);
int os_connect_unix(int fd, const char *path);
/* The process at the other end of a Unix socket. Either pointer may be NULL. */
int os_peer(int fd, pid_t *pid, uid_t *user);
/* A descriptor that keeps a Unix socket's file within reach even if it is removed. */
int os_hold_socket(const char *path);
/* Gives a path to the socket that `holder` holds in that way, if we may inspect that process.
 * `name` is the last part of the socket's own path. */
bool os_find_held_socket(pid_t holder, const char *name, char path[PATH_MAX]);

/* Probes a TCP peer after `idle` seconds of silence, and then every `interval` seconds. Gives up
 * after `tries` probes, or with 0 after the system's own number. */
void os_tcp_keep_alive(int fd, int idle, int interval, int tries);
/* Ends the connection once something has waited so long to be acknowledged, or for room. */
void os_tcp_limit_wait(int fd, double seconds);
/* Lets no more than this pass between two tries to reach the peer. */
void os_tcp_limit_backoff(int fd, double seconds);
/* Whether the peer's machine has acknowledged nothing for `seconds`, though asked `tries` times. */
bool os_tcp_is_silent(int fd, int tries, double seconds);

/* Processes and threads */

int os_pipe(int ends[2]);
/* Closes every descriptor from `first` on. It is safe between fork and exec. */
void os_close_from(int first);
/* Has this process killed when its parent ends, and on Linux when the thread that started it does.
 * Fails if `parent` has ended. */
int os_die_with_parent(pid_t parent);
/* A descriptor that becomes readable when the process ends. */
int os_watch_process(pid_t pid);
/* The name under which this program was started, without its folder. */
const char *os_program_name(void);
/* The absolute path of this program's file, or "". */
void os_program_path(char path[PATH_MAX]);
/* A path that runs this program. On Linux it does even after the file was replaced or removed. */
void os_own_program(char path[PATH_MAX]);
/* Names the calling thread for ps and debuggers, in at most 15 bytes. */
void os_name_thread(const char *name);

/* The machine */

#define OS_BOOT_ID_SIZE 37

/* Text that differs between machines and between boots of one, or "". */
void os_boot_id(char id[OS_BOOT_ID_SIZE]);
/* Monotonic seconds that are cheap to read, and may be some milliseconds behind. */
double os_coarse_now(void);
/* Monotonic seconds that also count the time for which the machine was suspended. */
double os_elapsed(void);
/* At most 256 unpredictable bytes. */
int os_random(void *bytes, size_t size);
void os_prefer_huge_pages(void *memory, size_t size);
/* Has all threads allocate from a few heaps, so that one reuses what another has freed, and
 * keeps large buffers out of them. Call it before any thread starts. */
void os_share_heaps(void);
/* The columns of a terminal, which are 0 if it does not say. Fails if `fd` is not one. */
int os_terminal_width(int fd);

#endif
