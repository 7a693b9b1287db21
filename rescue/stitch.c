#include "rescue/stitch.h"

#include "base/os/os.h"
#include "base/text.h"
#include "daemon/adopt/adopt.h"
#include "rescue/stitch_plan.h"

#include <errno.h>
#include <unistd.h>

/* An absolute path. A last part that is a symbolic link stays, since it moves with its folder. */
static int locate(const char *path, char **absolute, struct error *err)
{
    const char *slash = strrchr(path, '/');
    const char *name = slash != NULL ? slash + 1 : path;
    char *folder = text_format("%.*s.", (int)(name - path), path);
    char *real = realpath(folder, NULL);
    int result =
        real != NULL ? 0 : error_set(err, ERROR_UNAVAILABLE, "%s: %s", path, strerror(errno));
    if (real != NULL)
        *absolute = text_format("%s/%s", strcmp(real, "/") == 0 ? "" : real, name);
    free(real);
    free(folder);
    return result;
}

/* The way to `target` from the folder of `origin`. Both are absolute. */
static char *relative_path(const char *origin, const char *target)
{
    size_t common = 0;
    for (size_t i = 0; origin[i] != '\0' && origin[i] == target[i]; i++) {
        if (origin[i] == '/')
            common = i + 1;
    }
    struct buffer text = {0};
    for (const char *at = origin + common; (at = strchr(at, '/')) != NULL; at++)
        buffer_printf(&text, "../");
    buffer_printf(&text, "%s", target + common);
    return text.items;
}

static int read_shard(struct shard *shard, const char *out, struct error *err)
{
    char *absolute = NULL;
    if (locate(shard->path, &absolute, err) != 0)
        return -1;
    shard->link = relative_path(out, absolute);
    free(absolute);
    bool marked = false;
    if (adopt_read(shard->path, &shard->catalog, &marked, err) != 0)
        return error_wrap(err, "%s", shard->path);
    /* They belong to missing chunks, which another shard may have. */
    vec_foreach (dataset, &shard->catalog->datasets)
        catalog_drop_remnants(shard->catalog, *dataset, &(*dataset)->remnant_rows);
    if (!marked)
        return error_set(
            err, ERROR_REFUSED,
            "%s is not a store, so its chunks are unknown. h5writerctl adopt makes it one",
            shard->path);
    return 0;
}

static int write_header(const char *path, const struct h5_header *header)
{
    FILE *file = fopen(path, "wxe");
    if (file == NULL)
        return -1;
    bool good = fwrite(header->superblock, SUPERBLOCK_SIZE, 1, file) == 1 &&
                fwrite(header->bytes, header->size, 1, file) == 1 && fflush(file) == 0 &&
                os_sync(fileno(file)) == 0;
    return fclose(file) == 0 && good ? 0 : -1;
}

static int save(const char *out, const struct stitch_plan *plan, struct error *err)
{
    struct h5_header header;
    if (h5_build_virtual(plan->snapshot, &plan->shares, SUPERBLOCK_SIZE, &header, err) != 0)
        return -1;
    struct io *io = io_system();
    char *temporary = text_format("%s.%s", out, text_hex(io->random(io)).text);
    int cause = write_header(temporary, &header) == 0 && rename(temporary, out) == 0
                    ? -io->sync_folder(io, out)
                    : errno;
    unlink(temporary);
    free(temporary);
    free(header.bytes);
    if (cause != 0)
        return error_set(err, cause == EIO ? ERROR_STORAGE : ERROR_REFUSED, "cannot write %s: %s",
                         out, strerror(cause));
    return 0;
}

static json_t *summarize(const char *out, const struct stitch_plan *plan)
{
    const struct snapshot *snapshot = plan->snapshot;
    return json_pack(
        "{so so so? so so sb sO}", "file", text_json(out), "shards", number_json(plan->count),
        "total", snapshot->total != TOTAL_UNKNOWN ? number_json(snapshot->total) : NULL,
        "committed", number_json(plan->committed), "missing", ranges_to_json(&snapshot->missing),
        "complete", snapshot->complete, "notices", plan->notices);
}

int rescue_stitch(const char *out, const char *const *shards, size_t count, json_t **result,
                  struct error *err)
{
    if (access(out, F_OK) == 0 && !adopt_is_stitched(out))
        return error_set(err, ERROR_REFUSED,
                         "%s exists, and stitch did not make it. Name the new file first, then the "
                         "shards",
                         out);
    char *absolute = NULL;
    struct shard *read = memory_zeroed(count * sizeof *read);
    struct stitch_plan plan = {.shards = read, .count = count};
    bool good = locate(out, &absolute, err) == 0;
    for (size_t i = 0; good && i < count; i++) {
        read[i].path = shards[i];
        good = read_shard(&read[i], absolute, err) == 0;
    }
    good = good && stitch_plan_make(&plan, err) == 0 && save(absolute, &plan, err) == 0;
    if (good)
        *result = summarize(absolute, &plan);
    stitch_plan_clear(&plan);
    for (size_t i = 0; i < count; i++) {
        free(read[i].link);
        catalog_free(read[i].catalog);
    }
    free(read);
    free(absolute);
    return good ? 0 : -1;
}
