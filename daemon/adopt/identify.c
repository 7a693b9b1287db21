#include "daemon/adopt/adopt.h"

#include "base/text.h"
#include "daemon/adopt/child.h"
#include "daemon/h5/marks.h"
#include "daemon/h5/tiles.h"

struct inquiry {
    const char *path;
    struct file_identity identity;
    bool stitched;
};

static bool is_readable(struct h5_reader *reader, const struct h5_object *object)
{
    struct table tiles = {.entry_size = sizeof(struct tile)};
    struct error err = {0};
    if (object->damage == NULL && object->kind == H5_CHUNKED)
        h5_reader_tiles(reader, object, &tiles, &err);
    bool readable = object->damage == NULL && err.code != ERROR_CORRUPT;
    table_free(&tiles);
    error_clear(&err);
    return readable;
}

static int examine(void *context, struct error *err)
{
    struct inquiry *inquiry = context;
    struct h5_reader *reader = NULL;
    if (h5_reader_open_path(inquiry->path, child_progress, &reader, err) != 0)
        return -1;
    struct h5_objects objects = {0};
    h5_reader_list(reader, &objects);

    struct file_identity *identity = &inquiry->identity;
    const json_t *marks = objects.items[0].attrs;
    char *store = mark_parse_text(json_object_get(marks, MARK_STORE));
    identity->marked = text_parse_hex(store, &identity->store_id) &&
                       mark_parse_number(json_object_get(marks, MARK_COMMIT), &identity->commit);
    inquiry->stitched = json_object_get(marks, MARK_SHARDS) != NULL;
    child_send(inquiry, sizeof *inquiry); /* in case an index crashes us */

    identity->readable = true;
    vec_foreach (object, &objects)
        identity->readable = identity->readable && is_readable(reader, object);
    child_send(inquiry, sizeof *inquiry);
    free(store);
    h5_objects_free(&objects);
    h5_reader_close(reader);
    return 0;
}

static int receive(void *inquiry, const char *bytes, size_t size, struct error *err)
{
    (void)err;
    memcpy(inquiry, bytes, MIN(size, sizeof(struct inquiry)));
    return 0;
}

/* A failure leaves the answers false. */
static struct inquiry inquire(const char *path)
{
    struct inquiry inquiry = {.path = path};
    struct error ignored = {0};
    child_run(&(struct child_job){examine, receive, &inquiry, 0}, &ignored);
    error_clear(&ignored);
    return inquiry;
}

void adopt_identify(const char *path, struct file_identity *identity)
{
    *identity = inquire(path).identity;
}

bool adopt_is_stitched(const char *path)
{
    return inquire(path).stitched;
}
