#include "daemon/store/files.h"

#include "base/text.h"

#include <errno.h>
#include <sys/stat.h>

int files_locate(struct store_files *files, struct io *io, const char *path)
{
    *files = (struct store_files){.io = io, .manifest = manifest_new()};
    int result = io->resolve(io, path, &files->path);
    if (result == 0)
        files->manifest_path = text_format("%s" MANIFEST_SUFFIX, files->path);
    return result;
}

int files_own(struct store_files *files, struct error *err)
{
    files->owned = files->io->own(files->io, files->path, &files->io, err) == 0;
    return files->owned ? 0 : -1;
}

void files_close(struct store_files *files)
{
    file_close(&files->data);
    manifest_free(files->manifest); /* later, since it holds the lock */
    if (files->owned)
        files->io->disown(files->io);
    free(files->manifest_path);
    free(files->path);
}

static int lock_data(struct store_files *files, struct error *err)
{
    struct io *io = files->io;
    int fd = files->data.fd;
    int result = io->lock(io, fd, false, &(pid_t){0});
    if (result == -EWOULDBLOCK) {
        error_format(err, ERROR_BUSY, "%s is open for writing in another process, such as h5py",
                     files->path);
        return remedy_set(err, REMEDY_CLOSE_WRITER);
    }
    if (result != 0)
        return file_error(files->path, "lock it", result, err);
    /* The manifest's lock misses a daemon that knows the file by another name. */
    if (io->lock_range(io, fd) != -EWOULDBLOCK)
        return 0;
    error_format(err, ERROR_BUSY, "%s is already served under another name, such as a hard link",
                 files->path);
    return remedy_set(err, REMEDY_USE_OTHER_NAME);
}

static int open_and_lock_data(struct store_files *files, struct error *err)
{
    file_close(&files->data);
    int result = file_open_best(&files->data, files->io, files->path, IO_DIRECT);
    return result == 0 ? lock_data(files, err) : file_error(files->path, "open it", result, err);
}

int files_open_data(struct store_files *files, uint32_t mode, struct error *err)
{
    if (open_and_lock_data(files, err) != 0)
        return -1;
    if (files->data.writable || (mode & S_IWUSR) == 0 ||
        files->io->set_mode(files->io, files->path, mode) != 0)
        return 0;
    if (open_and_lock_data(files, err) != 0)
        return -1;
    if (files->data.writable || !manifest_file(files->manifest)->writable)
        return 0;
    error_format(err, ERROR_REFUSED,
                 "%s was left read-only by a daemon that was cut off, and %s cannot undo that",
                 files->path, file_disk(&files->data).name);
    return remedy_set(err, REMEDY_RESUME_AT_THE_DISK);
}

bool files_are_writable(const struct store_files *files)
{
    return files->data.writable && manifest_file(files->manifest)->writable;
}

void files_notice(const struct store_options *options, enum remedy remedy, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    struct error notice = {.message = text_vformat(format, args), .remedy = remedy};
    va_end(args);
    options->notice(options->notice_context, &notice);
    error_clear(&notice);
}
