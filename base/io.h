/* Every call that a store makes on the system. The tests put a simulated disk here. */
#ifndef BASE_IO_H
#define BASE_IO_H

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

enum io_open_flag {
    IO_WRITE = 1,
    IO_CREATE = 2, /* if it is absent */
    IO_DIRECT = 4, /* bypass the page cache: addresses, sizes and memory are then whole blocks */
};

struct io_stat {
    uint64_t device, inode;
    uint64_t size;
    uint64_t modified;  /* nanoseconds */
    uint32_t mode;      /* with the type of file, as in st_mode */
    uint64_t allocated; /* bytes of disk */
    uint32_t user, group;
};

struct io_disk {
    const char *name;    /* of the file system, for people */
    uint64_t free_bytes; /* UINT64_MAX if the file system does not say */
    bool shared;         /* others may reach its files by a way that we cannot see */
    bool remote;         /* over a network */
    /* SMB, where a lock keeps out the readers that lock, and no open file can be renamed over. */
    bool mandatory_locks;
    bool in_memory;
    bool displaced_owner; /* the file was taken from one that may be alive: see `own` */
};

/* A call that can fail returns a negative errno. Any thread may make any call. */
struct io {
    /* An absolute path without symbolic links, also if the file is absent. The caller frees it. */
    int (*resolve)(struct io *io, const char *path, char **resolved);
    int (*stat_path)(struct io *io, const char *path, struct io_stat *stat);
    int (*set_mode)(struct io *io, const char *path, uint32_t mode);
    /* Without the right to give a file away, it sets the group alone. */
    int (*set_owner)(struct io *io, int fd, uint32_t user, uint32_t group);
    /* Without `replace`, -EEXIST if `to` exists. */
    int (*rename)(struct io *io, const char *from, const char *to, bool replace);
    int (*remove)(struct io *io, const char *path);
    /* Makes the entries of the folder that holds `path` durable. */
    int (*sync_folder)(struct io *io, const char *path);

    /* I10: makes this process the one owner of a resolved path among all hosts, or fails with
     * ERROR_BUSY. That may take most of a minute: see ownership.h. Reach the file and its sidecars
     * through `*owned`, which changes nothing once another has taken over. Close them before
     * `disown`. The thread that has `*owned` may own the path again through it, at no cost. */
    int (*own)(struct io *io, const char *path, struct io **owned, struct error *err);
    void (*disown)(struct io *owned);

    /* Returns a descriptor. */
    int (*open)(struct io *io, const char *path, unsigned flags);
    void (*close)(struct io *io, int fd);
    int (*stat)(struct io *io, int fd, struct io_stat *stat);
    /* The path that an open file has now, which the caller frees. If the file was deleted, it may
     * be any path. */
    int (*find_path)(struct io *io, int fd, char **path);
    int (*stat_disk)(struct io *io, int fd, struct io_disk *disk);
    /* Both may be short; in an IO_DIRECT file only by whole blocks, or at its end. */
    ssize_t (*read)(struct io *io, int fd, void *bytes, size_t size, uint64_t offset);
    ssize_t (*write)(struct io *io, int fd, const void *bytes, size_t size, uint64_t offset);
    /* Makes the file's bytes and length durable. */
    int (*sync)(struct io *io, int fd);
    int (*set_length)(struct io *io, int fd, uint64_t length);
    /* Sets disk blocks aside for a range, or gives them back. Neither changes the length. A failed
     * `reserve` may keep what it got. It gives -EOPNOTSUPP where a later write could still
     * lack room. A punched range reads as zeros. */
    int (*reserve)(struct io *io, int fd, uint64_t offset, uint64_t size);
    int (*punch)(struct io *io, int fd, uint64_t offset, uint64_t size);
    void (*drop_cache)(struct io *io, int fd);
    /* Takes a lock that lasts until `close`. On -EWOULDBLOCK `*holder` is a pid, or 0. */
    int (*lock)(struct io *io, int fd, bool exclusive, pid_t *holder);
    /* Takes a byte-range lock until `close`, which on a local disk does not meet `lock`'s or
     * libhdf5's. It is exclusive if the file is open for writing. -EWOULDBLOCK if it is taken, and
     * -EOPNOTSUPP where the two kinds are one. */
    int (*lock_range)(struct io *io, int fd);
    /* 1 if anyone else has the file open, and 0 if nobody has. Fails if it cannot tell. */
    int (*probe)(struct io *io, int fd);

    double (*now)(struct io *io); /* monotonic seconds */
    void (*sleep)(struct io *io, double seconds);
    uint64_t (*random)(struct io *io);
};

/* The real system. A process that uses it ignores SIGIO, which `probe` may raise, and SIGXFSZ. */
struct io *io_system(void);

#endif
