/* Runs an adoption in a child process, and brings its catalog across. */
#include "daemon/adopt/adopt.h"

#include "base/text.h"
#include "daemon/adopt/adoption.h"
#include "daemon/adopt/undo.h"
#include "daemon/catalog/record.h"
#include "daemon/format/superblock.h"
#include "daemon/format/zeros.h"
#include "daemon/h5/backport.h"
#include "daemon/h5/marks.h"

#include <assert.h>

/* The parent sends a request, and then any old catalog. The child answers with a JSON object of
 * "notices" and "marked", and then the new catalog. Its arguments are the path and any --done. */
struct read_request {
    struct adopt_options options;
    bool has_old;
};

struct reading {
    struct catalog *catalog;
    bool marked;
};

static int send_operations(void *end, struct buffer *text, struct error *err)
{
    (void)err;
    vec_insert(text, 0, '[');
    text->items[text->count - 1] = ']';
    child_send(end, text->items, text->count);
    return 0;
}

/* A catalog travels as arrays of operations, and an empty message ends it. */
static void send_catalog(struct child *end, const struct catalog *catalog)
{
    record_dump(catalog, send_operations, end, &(struct error){0});
    child_send(end, "", 0);
}

/* If the other end stops early, this succeeds with what came. child_finish then fails. */
static int receive_catalog(struct child *end, struct catalog *catalog, struct error *err)
{
    int result = 0;
    const struct buffer *text;
    while (result == 0 && (text = child_receive(end)) != NULL && text->count > 0) {
        json_t *operations = json_loadb(text->items, text->count, 0, NULL);
        if (operations == NULL)
            return error_set(err, ERROR_CORRUPT, "reading it gave no result");
        for (size_t i = 0; result == 0 && i < json_array_size(operations); i++)
            result = record_apply(catalog, json_array_get(operations, i), err);
        json_decref(operations);
    }
    return result;
}

static int read_file(char **arguments, struct child *parent, struct error *err)
{
    const struct buffer *message = child_receive(parent);
    struct read_request request;
    assert(message != NULL && message->count == sizeof request);
    memcpy(&request, message->items, sizeof request);
    request.options.done = arguments[1];
    struct catalog *old = request.has_old ? catalog_new(0) : NULL;
    struct h5_reader *reader = NULL;
    if ((old != NULL && receive_catalog(parent, old, err) != 0) ||
        h5_reader_open_path(arguments[0], child_progress, &reader, err) != 0)
        return -1;

    struct h5_objects objects = {0};
    struct catalog *catalog = NULL;
    json_t *notices = json_array();
    h5_reader_list(reader, &objects);
    if (h5_reader_backport(reader, &objects, err) != 0 ||
        adoption_run(reader, &objects, &request.options, old, &catalog, notices, err) != 0)
        return -1;
    bool marked = marks_parse_store(objects.items[0].attrs, &(uint64_t){0}, &(uint64_t){0});
    child_send_json(parent, json_pack("{so sb}", "notices", notices, "marked", marked));
    send_catalog(parent, catalog);
    return 0;
}

const struct child_job adopt_read_job = {"read", read_file, CHILD_TIMEOUT};

/* `options`, `old` and `notices` may be NULL. */
static int read_in_child(const char *path, const struct adopt_options *options,
                         const struct catalog *old, struct reading *reading, json_t *notices,
                         struct error *err)
{
    struct read_request request;
    memset(&request, 0, sizeof request);
    request.has_old = old != NULL;
    if (options != NULL)
        request.options = *options;
    struct child *child;
    if (child_start(&adopt_read_job, (const char *[]){path, request.options.done, NULL}, -1, &child,
                    err) != 0)
        return -1;
    child_send(child, &request, sizeof request);
    if (old != NULL)
        send_catalog(child, old);

    const struct buffer *text = child_receive(child);
    json_t *summary = text != NULL ? json_loadb(text->items, text->count, 0, NULL) : NULL;
    json_array_extend(notices, json_object_get(summary, "notices"));
    reading->marked = json_is_true(json_object_get(summary, "marked"));
    json_decref(summary);
    struct catalog *catalog = catalog_new(0);
    int result = receive_catalog(child, catalog, err);
    if (child_finish(child, err) != 0 || result != 0 || record_check(catalog, err) != 0) {
        catalog_free(catalog);
        return -1;
    }
    reading->catalog = catalog;
    return 0;
}

/* What a killed writer leaves that libhdf5 does not tell. */
struct leftovers {
    bool stub;          /* a superblock and nothing else, which is certain to hold no data */
    uint64_t unflushed; /* the bytes past the recorded end, if they hold something */
};

static struct leftovers find_leftovers(const char *path)
{
    struct leftovers found = {0};
    struct draft *draft = draft_open_path(path, NULL);
    if (draft == NULL)
        return found;
    struct superblock superblock;
    if (superblock_read(draft, &superblock) == SUPERBLOCK_READ && draft_base(draft) == 0) {
        struct range tail = {MIN(superblock.end, draft_stored_end(draft)), draft_stored_end(draft)};
        found.stub = superblock.flags != 0 && draft_stored_end(draft) == superblock.size;
        if (range_size(tail) >= SPARE_BYTES_LIMIT && !zeros_fill(draft, tail))
            found.unflushed = range_size(tail);
    }
    draft_close(draft);
    return found;
}

int adopt_check(const char *path, struct error *err)
{
    if (find_leftovers(path).stub)
        return 0;
    struct reading reading = {0};
    int result = read_in_child(path, NULL, NULL, &reading, NULL, err);
    catalog_free(reading.catalog);
    return result;
}

static int advise_doctor(const char *path, struct error *err)
{
    if (err->code == ERROR_CORRUPT) {
        char *word = text_shell_word(path);
        error_suffix(err, "To learn what is wrong, run: h5writerctl doctor %s", word);
        free(word);
    }
    return -1;
}

int adopt_read(const char *path, struct catalog **catalog, bool *marked, struct error *err)
{
    struct reading reading;
    if (read_in_child(path, NULL, NULL, &reading, NULL, err) != 0)
        return advise_doctor(path, err);
    *catalog = reading.catalog;
    *marked = reading.marked;
    return 0;
}

static int read_to_adopt(const char *path, const struct adopt_options *options,
                         const struct catalog *old, struct catalog **catalog, json_t *notices,
                         struct error *err)
{
    struct reading reading;
    if (read_in_child(path, options, old, &reading, notices, err) != 0)
        return advise_doctor(path, err);
    *catalog = reading.catalog;
    return 0;
}

static int read_foreign(const char *path, const struct adopt_options *options,
                        struct catalog **catalog, json_t *notices, struct error *err)
{
    struct leftovers leftovers = find_leftovers(path);
    if (leftovers.stub) {
        *catalog = catalog_new(0);
        text_list_add(notices, "No data reached the file, since its writer stopped "
                               "before the first flush. The store is empty.");
    } else if (read_to_adopt(path, options, NULL, catalog, notices, err) != 0) {
        return -1;
    }
    if (leftovers.unflushed > 0)
        text_list_add(notices,
                      "The file is %s longer than its header says: data was "
                      "written after the last flush. Those bytes stay in the "
                      "file, but no dataset shows them.",
                      text_size(leftovers.unflushed).text);
    if (adopt_note_origin(path, *catalog, err) == 0)
        return 0;
    catalog_free(*catalog);
    return -1;
}

int adopt_file(void *context, const char *path, const struct catalog *old, struct catalog **catalog,
               json_t *notices, struct error *err)
{
    int result = old != NULL ? read_to_adopt(path, context, old, catalog, notices, err)
                             : read_foreign(path, context, catalog, notices, err);
    if (result == 0)
        return 0;
    return error_wrap(err, "%s %s, so it is left as it is", path,
                      old != NULL ? "was edited and cannot be adopted again" : "cannot be adopted");
}
