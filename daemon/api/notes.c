#include "daemon/api/notes.h"

#include "daemon/api/arguments.h"

struct notes {
    json_t *notices;
    uint64_t rejections;
    struct histogram commit_seconds;
};

struct notes *notes_new(const json_t *notices)
{
    return memory_copy(&(struct notes){.notices = json_deep_copy(notices)}, sizeof(struct notes));
}

void notes_free(struct notes *notes)
{
    json_decref(notes->notices);
    free(notes);
}

json_t *notes_notices(const struct notes *notes)
{
    return json_deep_copy(notes->notices);
}

void notes_count_commit(struct store *store, const struct commit *commit, bool rejected,
                        double seconds)
{
    struct notes *notes = store_context(store);
    if (rejected)
        notes->rejections++;
    else
        histogram_add(&notes->commit_seconds, seconds);
    for (uint32_t i = 0; i < commit->part_count; i++) {
        struct dataset *dataset = catalog_dataset(catalog_of(store), commit->parts[i].dataset);
        if (dataset == NULL)
            continue;
        dataset->counted.rejections += rejected;
        dataset->counted.commit_seconds += seconds;
    }
}

json_t *notes_counts(const struct notes *notes)
{
    return json_pack("{so so so}", "commits", number_json(notes->commit_seconds.count),
                     "rejections", number_json(notes->rejections), "commit_seconds",
                     histogram_json(&notes->commit_seconds));
}
