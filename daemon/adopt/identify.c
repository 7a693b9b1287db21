#include "daemon/adopt/adopt.h"

#include "base/log.h"
#include "daemon/h5/marks.h"
#include "daemon/h5/tiles.h"

struct answer {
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

static int examine(char **arguments, struct child *parent, struct error *err)
{
    struct h5_reader *reader = NULL;
    if (h5_reader_open_path(arguments[0], child_progress, &reader, err) != 0)
        return -1;
    struct h5_objects objects = {0};
    h5_reader_list(reader, &objects);

    struct answer answer = {0};
    struct file_identity *identity = &answer.identity;
    const json_t *marks = objects.items[0].attrs;
    identity->marked = marks_parse_store(marks, &identity->store_id, &identity->commit);
    answer.stitched = json_object_get(marks, MARK_SHARDS) != NULL;
    child_send(parent, &answer, sizeof answer); /* in case an index crashes us */

    identity->readable = true;
    vec_foreach (object, &objects)
        identity->readable = identity->readable && is_readable(reader, object);
    child_send(parent, &answer, sizeof answer);
    return 0;
}

const struct child_job adopt_identify_job = {"identify", examine, CHILD_TIMEOUT};

/* Whatever the file keeps the child from finding out stays false. */
static struct answer ask(const char *path)
{
    struct answer answer = {0};
    struct error err = {0};
    struct child *child;
    if (child_start(&adopt_identify_job, (const char *[]){path, NULL}, -1, &child, &err) != 0) {
        /* A file that nobody looked at must not pass for damaged, or a repair would replace its
         * header. It passes for someone else's, which is left alone. */
        log_line("%s: %s", path, err.message);
        answer.identity.readable = true;
    } else {
        for (const struct buffer *message; (message = child_receive(child)) != NULL;)
            memcpy(&answer, message->items, MIN(message->count, sizeof answer));
        child_finish(child, &err);
    }
    error_clear(&err);
    return answer;
}

void adopt_identify(const char *path, struct file_identity *identity)
{
    *identity = ask(path).identity;
}

bool adopt_is_stitched(const char *path)
{
    return ask(path).stitched;
}
