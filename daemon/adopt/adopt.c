/* Runs an adoption in a child process, and brings its catalog across. */
#include "daemon/adopt/adoption.h"

#include "base/text.h"
#include "daemon/adopt/child.h"
#include "daemon/adopt/undo.h"
#include "daemon/catalog/record.h"
#include "daemon/format/superblock.h"
#include "daemon/format/zeros.h"

struct crossing {
    const char *path;
    const struct adopt_options *options;
    const struct catalog *old;
    struct catalog *catalog;
    json_t *notices;
};

static int send_operations(void *context, struct buffer *text, struct error *err)
{
    (void)context, (void)err;
    vec_insert(text, 0, '[');
    text->items[text->count - 1] = ']';
    child_send(text->items, text->count);
    return 0;
}

/* The child's exit releases what this holds. */
static int read_file(void *context, struct error *err)
{
    const struct crossing *crossing = context;
    struct h5_reader *reader = NULL;
    struct catalog *catalog = NULL;
    json_t *notices = json_array();
    if (h5_reader_open_path(crossing->path, child_progress, &reader, err) != 0 ||
        adoption_run(reader, crossing->options, crossing->old, &catalog, notices, err) != 0)
        return -1;
    child_send_json(json_pack("{so}", "notices", notices));
    return record_dump(catalog, send_operations, NULL, err);
}

static int receive(void *context, const char *bytes, size_t size, struct error *err)
{
    const struct crossing *crossing = context;
    json_t *message = json_loadb(bytes, size, 0, NULL);
    int result = message != NULL ? 0 : error_set(err, ERROR_CORRUPT, "reading it gave no result");
    json_array_extend(crossing->notices, json_object_get(message, "notices"));
    for (size_t i = 0; result == 0 && i < json_array_size(message); i++)
        result = record_apply(crossing->catalog, json_array_get(message, i), err);
    json_decref(message);
    return result;
}

static int read_in_child(const char *path, const struct adopt_options *options,
                         const struct catalog *old, struct catalog **catalog, json_t *notices,
                         struct error *err)
{
    struct crossing crossing = {path, options, old, catalog_new(0), notices};
    if (child_run(&(struct child_job){read_file, receive, &crossing, 0}, err) != 0 ||
        record_check(crossing.catalog, err) != 0) {
        catalog_free(crossing.catalog);
        return -1;
    }
    *catalog = crossing.catalog;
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
    struct catalog *catalog = NULL;
    json_t *notices = json_array();
    int result = read_in_child(path, NULL, NULL, &catalog, notices, err);
    json_decref(notices);
    catalog_free(catalog);
    return result;
}

int adopt_read(const char *path, const struct adopt_options *options, const struct catalog *old,
               struct catalog **catalog, json_t *notices, struct error *err)
{
    if (read_in_child(path, options, old, catalog, notices, err) == 0)
        return 0;
    if (err->code == ERROR_CORRUPT) {
        char *word = text_shell_word(path);
        error_suffix(err, "To learn what is wrong, run: h5writerctl doctor %s", word);
        free(word);
    }
    return -1;
}

static int read_foreign(const char *path, const struct adopt_options *options,
                        struct catalog **catalog, json_t *notices, struct error *err)
{
    struct leftovers leftovers = find_leftovers(path);
    if (leftovers.stub) {
        *catalog = catalog_new(0);
        json_array_append_new(notices,
                              json_string("No data reached the file, since its writer stopped "
                                          "before the first flush. The store is empty."));
    } else if (adopt_read(path, options, NULL, catalog, notices, err) != 0) {
        return -1;
    }
    if (leftovers.unflushed > 0)
        json_array_append_new(notices,
                              json_sprintf("The file is %s longer than its header says: data was "
                                           "written after the last flush. Those bytes stay in the "
                                           "file, but no dataset shows them.",
                                           text_size(leftovers.unflushed).text));
    if (adopt_note_origin(path, *catalog, err) == 0)
        return 0;
    catalog_free(*catalog);
    return -1;
}

int adopt_file(void *context, const char *path, const struct catalog *old, struct catalog **catalog,
               json_t *notices, struct error *err)
{
    int result = old != NULL ? adopt_read(path, context, old, catalog, notices, err)
                             : read_foreign(path, context, catalog, notices, err);
    if (result == 0)
        return 0;
    return error_wrap(err, "%s %s, so it is left as it is", path,
                      old != NULL ? "was edited and cannot be adopted again" : "cannot be adopted");
}
