#include "daemon/h5/reader_private.h"

#include "base/path.h"
#include "daemon/h5/values.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

void reader_progress(const struct h5_reader *reader)
{
    if (reader->source.progress != NULL)
        reader->source.progress();
}

static int medium_read(struct medium *medium, void *bytes, size_t size, uint64_t address)
{
    struct h5_reader *reader = (struct h5_reader *)medium;
    if (bytes == &reader->spied) {
        reader->spied = (struct range){address, address + size};
        return 0;
    }
    /* Reading more than the file holds is going in circles. */
    reader->bytes_read += size;
    if (reader->bytes_read <= medium->length)
        reader_progress(reader);
    return reader->source.read(reader->source.context, bytes, size, address);
}

static int read_descriptor(void *context, void *bytes, size_t size, uint64_t address)
{
    const struct h5_reader *reader = context;
    size_t done = 0;
    for (ssize_t got = 1; done < size && got != 0; done += (size_t)MAX(got, 0)) {
        got = pread(reader->fd, (char *)bytes + done, size - done, (off_t)(address + done));
        if (got < 0 && errno != EINTR)
            return -1;
    }
    memset((char *)bytes + done, 0, size - done);
    return 0;
}

static int start(struct h5_reader *reader, struct h5_reader **opened, struct error *err)
{
    reader->medium = (struct medium){.read = medium_read, .length = reader->source.length};
    library_enter();
    hid_t access = driver_access(&reader->medium);
    reader->file = H5Fopen("source", H5F_ACC_RDONLY, access);
    int result = reader->file < 0 ? library_fail(err, ERROR_CORRUPT) : 0;
    library_close(&access);
    library_leave();
    if (result == 0)
        *opened = reader;
    else
        h5_reader_close(reader);
    return result;
}

int h5_reader_open(const struct h5_reader_source *source, struct h5_reader **reader,
                   struct error *err)
{
    struct h5_reader fresh = {.source = *source, .fd = -1};
    return start(memory_copy(&fresh, sizeof fresh), reader, err);
}

int h5_reader_open_path(const char *path, void (*progress)(void), struct h5_reader **reader,
                        struct error *err)
{
    struct h5_reader *fresh = memory_zeroed(sizeof *fresh);
    struct stat status;
    fresh->fd = path_open(path, O_RDONLY);
    if (fresh->fd < 0 || fstat(fresh->fd, &status) != 0) {
        error_format(err, ERROR_UNAVAILABLE, "%s", strerror(errno));
        h5_reader_close(fresh);
        return -1;
    }
    /* Metadata is scattered among the data, which reading ahead would pull into the cache. */
    posix_fadvise(fresh->fd, 0, 0, POSIX_FADV_RANDOM);
    fresh->source =
        (struct h5_reader_source){read_descriptor, fresh, (uint64_t)status.st_size, progress};
    return start(fresh, reader, err);
}

void h5_reader_close(struct h5_reader *reader)
{
    if (reader == NULL)
        return;
    library_enter();
    library_close(&reader->file);
    library_leave();
    if (reader->fd >= 0)
        close(reader->fd);
    free(reader);
}

int h5_reader_value(struct h5_reader *reader, const struct h5_object *dataset, json_t **value,
                    struct error *err)
{
    library_enter();
    hid_t id = H5Dopen2(reader->file, dataset->path, H5P_DEFAULT);
    int result = id < 0 ? library_fail(err, ERROR_CORRUPT) : value_read(id, value, err);
    library_close(&id);
    library_leave();
    return result;
}

int h5_reader_bytes(struct h5_reader *reader, void *bytes, size_t size, uint64_t address,
                    struct error *err)
{
    reader_progress(reader);
    if (reader->source.read(reader->source.context, bytes, size, address) != 0)
        return error_set(err, ERROR_STORAGE, "cannot read at byte %" PRIu64 ": %s", address,
                         strerror(errno));
    return 0;
}
