/* Requests that store arrays: the commit of a chunk, and a whole array. */
#include "daemon/api/handlers.h"

#include "base/text.h"
#include "daemon/api/notes.h"
#include "daemon/store/put.h"

#include <inttypes.h>

static int explain_no_space(struct store *store, const struct request *request, struct error *err)
{
    uint64_t free_bytes = room_free_disk(room_of(store));
    struct ranges complete = paged_ranges_copy(catalog_complete(catalog_of(store)));
    error_format(err, ERROR_NO_SPACE,
                 "no space for chunk %" PRIu64 " (needs %s, %s free). Safe chunks: %s. %s, and "
                 "send it again",
                 request->chunk, text_size(upload_size(request->upload)).text,
                 text_size(free_bytes != UINT64_MAX ? free_bytes : 0).text,
                 ranges_text(&complete).text, err->message);
    vec_free(&complete);
    return -1;
}

int serve_commit(struct store *store, struct request *request, struct error *err)
{
    bool appends = (request->commit.flags & COMMIT_APPEND) != 0;
    request->chunk = appends ? catalog_chunk_end(catalog_of(store)) : request->commit.chunk;
    if (request_check_epoch(store, request, err) == 0 &&
        put_chunk(store_committer(store), &request->commit, request->chunk, request->upload, err) ==
            0)
        return 0;
    notes_count_commit(store, &request->commit, true, 0);
    if (err->code == ERROR_NO_SPACE)
        return explain_no_space(store, request, err);
    return error_wrap(err, "chunk %" PRIu64, request->chunk);
}

/* Deletes any whole array of that name, keeping its attributes for the new one. */
static int plan_whole(struct store *store, const struct dataset *fresh, struct records *records,
                      struct error *err)
{
    const char *name = fresh->schema->name;
    const struct dataset *old = catalog_find(catalog_of(store), name);
    if (old != NULL && dataset_has_chunks(old))
        return error_set(err, ERROR_MISMATCH,
                         "\"%s\" has chunks, so a whole array cannot replace it. Assign to its "
                         "rows, or use another name",
                         name);
    if (old == NULL && catalog_check_name(catalog_of(store), name, err) != 0)
        return -1;
    if (old != NULL)
        records_add(records, (struct record){RECORD_DELETE, .path = name});
    records_add(records, (struct record){RECORD_DEFINE, fresh->id, .schema = fresh->schema});
    const char *key;
    json_t *value;
    json_object_foreach (old != NULL ? old->attrs : NULL, key, value)
        records_add(records,
                    (struct record){RECORD_ATTR, .path = name, .text = key, .value = value});
    return 0;
}

int serve_whole(struct store *store, struct request *request, struct error *err)
{
    struct schema *schema = NULL;
    if (schema_plan(json_object_get(request->message, "dataset"), &schema, err) != 0)
        return -1;
    if (schema->layout != LAYOUT_WHOLE) {
        error_format(err, ERROR_MISMATCH, "its rows must be \"whole\"");
        return schema_abandon(&schema, err);
    }
    struct dataset *planned = dataset_new(catalog_of(store)->next_id, schema);
    struct records records = {0};
    bool failed = plan_whole(store, planned, &records, err) != 0 ||
                  trials_check(request, schema->name, err) != 0 ||
                  request_check_epoch(store, request, err) != 0 ||
                  put_whole(store_committer(store), &records, planned, request->upload, err) != 0;
    records_free(&records);
    dataset_destroy(planned);
    return failed ? -1 : 0;
}
