#include "daemon/store/committer.h"

#include "base/log.h"
#include "base/workers.h"
#include "daemon/catalog/remedy.h"
#include "daemon/store/carried.h"
#include "daemon/store/carrier.h"
#include "daemon/store/history.h"

#include <assert.h>

#define DEFAULT_COMPACTION_FLOOR (8 * MIB)
#define PADDING_SIZE (256 * KIB)
/* A replay gets through carried bytes quickly, so they count for less towards a compaction. */
#define CARRIED_TEXT_WEIGHT 4

struct group {
    struct buffer operations;
    size_t records;
    struct ranges new_tiles;
};

struct committer {
    const struct resources *resources;
    struct file *data;
    struct manifest *manifest;
    struct catalog *catalog;
    struct block_cache *blocks;
    struct ranges clean_tiles;
    struct ranges reserved_tiles; /* of an earlier daemon, which this one has begun to fill */
    uint32_t mode;                /* the file's permissions, to restore at a clean stop */
    atomic_bool writing;          /* the manifest says that the file is being written */
    struct group group;
    struct carrier *carrier;
    bool is_local, has_recorded_open, has_recorded_header;
    uint64_t carried_text; /* in the manifest, since its last rewrite */
    size_t expected_results;
    uint64_t compaction_floor;
    uint64_t compacted_size; /* of the manifest, after its last rewrite */
    uint64_t compact_after;  /* after a rewrite has failed */
    struct committer_counts counts;
};

struct committer *committer_new(const struct resources *resources, struct manifest *manifest,
                                struct history *history, uint64_t compaction_floor)
{
    struct committer committer = {
        .resources = resources,
        .data = resources->data,
        .manifest = manifest,
        .catalog = history->catalog,
        .blocks = block_cache_new(resources->data, resources->pool),
        .carrier = carrier_new(history->carried.count),
        .is_local = !file_disk(resources->data).shared,
        .mode = history->stopped ? resources->data->opened.mode & 07777 : history->mode,
        .compaction_floor = compaction_floor > 0 ? compaction_floor : DEFAULT_COMPACTION_FLOOR,
        .compacted_size = history->compacted_size,
    };
    history->catalog = NULL;
    return memory_copy(&committer, sizeof committer);
}

void committer_free(struct committer *committer)
{
    block_cache_free(committer->blocks);
    vec_free(&committer->clean_tiles);
    vec_free(&committer->reserved_tiles);
    carrier_free(committer->carrier);
    catalog_free(committer->catalog);
    vec_free(&committer->group.operations);
    vec_free(&committer->group.new_tiles);
    free(committer);
}

const struct resources *committer_resources(const struct committer *committer)
{
    return committer->resources;
}

bool committer_is_writing(const struct committer *committer)
{
    return committer->writing;
}

const struct catalog *committer_catalog(const struct committer *committer)
{
    assert(worker_is(WORKER_COMMIT));
    return committer->catalog;
}

struct block_cache *committer_blocks(struct committer *committer)
{
    assert(worker_is(WORKER_COMMIT));
    return committer->blocks;
}

bool committer_has_new_format(const struct committer *committer)
{
    return manifest_lines(committer->manifest)->version == FORMAT_VERSION;
}

const struct committer_counts *committer_counts(const struct committer *committer)
{
    assert(worker_is(WORKER_COMMIT));
    return &committer->counts;
}

static int fail(struct committer *committer, struct error *err)
{
    return failure_set(committer->resources->failure, err);
}

/* A line of its own, outside the group. */
static int append_alone(struct committer *committer, struct record record, struct error *err)
{
    struct buffer text = {0};
    record_encode(&text, &record);
    int result = manifest_append(committer->manifest, committer->catalog->commit, &text, 0, err);
    vec_free(&text);
    return result;
}

/* Our own writes may since have grown a cut file over what it lost, hiding that from a start. */
static void record_if_cut(struct committer *committer)
{
    struct file *data = committer->data;
    struct io_stat now;
    uint64_t length = room_length(committer->resources->room);
    if (data->io->stat(data->io, data->fd, &now) != 0 || now.size >= length)
        return;
    struct error ignored = {0};
    (void)append_alone(committer, (struct record){.kind = RECORD_CUT}, &ignored);
    error_clear(&ignored);
}

int committer_check_files(struct committer *committer, struct error *err)
{
    assert(worker_is(WORKER_COMMIT));
    struct io_stat now;
    if (file_check(committer->data, room_length(committer->resources->room), &now, err) != 0) {
        record_if_cut(committer);
        return fail(committer, err);
    }
    return manifest_check(committer->manifest, err) == 0 ? 0 : fail(committer, err);
}

int committer_write_tiles(struct committer *committer, struct error *err)
{
    assert(worker_is(WORKER_COMMIT));
    if (failure_check(committer->resources->failure, err) != 0)
        return -1;
    return block_cache_flush(committer->blocks, err) == 0 ? 0 : fail(committer, err);
}

static int sync_data(struct committer *committer, struct error *err)
{
    if (committer_write_tiles(committer, err) != 0)
        return -1;
    if (file_sync(committer->data, err) != 0)
        return fail(committer, err);
    /* I6: a writer may have been told of this sync's error. */
    return failure_check(committer->resources->failure, err);
}

/* Carried bytes are written after their acknowledgement, which needs disk that is certain. A start
 * takes them to belong to the last header, which is the live one once we have recorded it. */
static bool can_carry(const struct committer *committer)
{
    return committer->is_local && manifest_can_reserve(committer->manifest) &&
           committer->has_recorded_header && committer_has_new_format(committer);
}

/* Puts the group's bytes into its line, unless that would be unsafe or slow. */
static bool try_carrying(struct committer *committer, uint64_t changes)
{
    struct buffer *operations = &committer->group.operations;
    size_t before = operations->count;
    struct error ignored = {0};
    bool carries = can_carry(committer) &&
                   carrier_encode(committer->carrier, changes, operations) &&
                   manifest_reserve(committer->manifest, operations->count, false, &ignored) == 0;
    error_clear(&ignored);
    if (carries)
        carrier_note_carried(committer->carrier);
    else
        operations->count = before;
    committer->carried_text += operations->count - before;
    return carries;
}

/* I2: a record never reaches the disk before the data that it names, unless it brings that along.
 */
static int secure_data(struct committer *committer, struct error *err)
{
    uint64_t changes = room_changes(committer->resources->room);
    if (!carrier_has_bytes(committer->carrier) || try_carrying(committer, changes))
        return 0;
    if (sync_data(committer, err) != 0)
        return -1;
    carrier_note_synced(committer->carrier, changes, &committer->group.operations);
    return 0;
}

/* It pays only where many lines fit into it, and a compaction would throw more away. */
static uint64_t padding_for(const struct committer *committer, uint64_t line_size)
{
    uint64_t size = MIN(PADDING_SIZE, CARRIED_TEXT_WEIGHT * committer->compaction_floor);
    return can_carry(committer) && line_size < size / 4 ? size : 0;
}

int committer_sync(struct committer *committer, struct error *err)
{
    assert(worker_is(WORKER_COMMIT));
    struct group *group = &committer->group;
    struct io *io = committer->data->io;
    if (failure_check(committer->resources->failure, err) != 0)
        return -1;
    if (group->records == 0)
        return 0;
    double start = io->now(io);
    if (secure_data(committer, err) != 0)
        return -1;
    if (manifest_append(committer->manifest, committer->catalog->commit, &group->operations,
                        padding_for(committer, group->operations.count), err) != 0)
        return fail(committer, err);
    if (committer_check_files(committer, err) != 0)
        return -1;
    histogram_add(&committer->counts.sync_seconds, io->now(io) - start);
    committer->counts.groups++;
    if (group->operations.capacity > MIB)
        vec_free(&group->operations);
    group->operations.count = group->new_tiles.count = group->records = 0;
    return 0;
}

/* Until the first write the file keeps its write permission, so others may have changed it. */
static int check_untouched(struct file *data, struct error *err)
{
    struct io_stat now;
    if (file_check(data, data->opened.size, &now, err) != 0)
        return -1;
    if (now.modified != data->opened.modified)
        return error_set(err, ERROR_STORAGE,
                         "%s was changed by another program while it was served", data->path);
    return 0;
}

static struct record open_record(const struct committer *committer)
{
    return (struct record){
        RECORD_OPEN, .file = {.mode = committer->mode, .inode = committer->data->opened.inode}};
}

static int record_open(struct committer *committer, struct error *err)
{
    if (check_untouched(committer->data, err) != 0)
        return fail(committer, err);
    /* On a full disk the line may still fit in what an earlier run set aside. */
    if (manifest_reserve(committer->manifest, HISTORY_RECORD_SIZE_LIMIT, true, err) != 0)
        error_clear(err);
    if (!manifest_can_reserve(committer->manifest))
        room_watch_disk(committer->resources->room);
    if (append_alone(committer, open_record(committer), err) != 0)
        return err->code == ERROR_NO_SPACE ? -1 : fail(committer, err);
    return 0;
}

int committer_begin_writing(struct committer *committer, struct error *err)
{
    assert(worker_is(WORKER_COMMIT));
    /* I6: a failure may have left a commit half made, or come from an earlier try of this. */
    if (failure_check(committer->resources->failure, err) != 0)
        return -1;
    if (committer->writing)
        return 0;
    struct file *data = committer->data;
    const struct file *manifest = manifest_file(committer->manifest);
    if (!data->writable || !manifest->writable) {
        error_format(err, ERROR_REFUSED, "%s is read-only",
                     data->writable ? manifest->path : data->path);
        return remedy_set(err, REMEDY_MAKE_STORE_WRITABLE);
    }
    if (!committer->has_recorded_open && record_open(committer, err) != 0)
        return -1;
    committer->has_recorded_open = true;
    if (carried_write(data, err) != 0) /* a sparse copy may lack the disk for that */
        return err->code == ERROR_NO_SPACE ? -1 : fail(committer, err);
    /* h5py's mode "w" would empty the file before it notices our lock. */
    if (file_can_be_protected(data))
        (void)data->io->set_mode(data->io, data->path, committer->mode & ~0222U);
    room_keep_spare(committer->resources->room);
    committer->writing = true;
    return 0;
}

int committer_prepare(struct committer *committer, uint64_t size, enum urgency urgency,
                      struct error *err)
{
    if (committer_begin_writing(committer, err) != 0)
        return -1;
    struct room *room = committer->resources->room;
    struct group *group = &committer->group;
    size += group->operations.count + (committer->expected_results + 1) * RECORD_SIZE_LIMIT;
    uint64_t margin = urgency == URGENT ? URGENT_ROOM_MARGIN : ROOM_MARGIN;
    if (!manifest_can_reserve(committer->manifest) &&
        room_check(room, size + ranges_size(&group->new_tiles) + margin, err) != 0)
        return -1;
    if (manifest_reserve(committer->manifest, size, urgency == URGENT, err) == 0)
        return 0;
    error_clear(err);
    room_punch(room); /* what is set aside for data may be all that the disk has left */
    return manifest_reserve(committer->manifest, size, urgency == URGENT, err);
}

bool committer_try_prepare(struct committer *committer, uint64_t size)
{
    struct error ignored = {0};
    bool prepared = committer_prepare(committer, size, ORDINARY, &ignored) == 0;
    error_clear(&ignored);
    return prepared;
}

void committer_expect_results(struct committer *committer, size_t count)
{
    committer->expected_results = count;
}

int committer_prepare_tiles(struct committer *committer, uint64_t size, struct error *err)
{
    if (manifest_can_reserve(committer->manifest))
        return 0;
    size += ranges_size(&committer->group.new_tiles);
    return room_check(committer->resources->room, size + ROOM_MARGIN, err);
}

void committer_begin_commit(struct committer *committer)
{
    assert(committer->catalog->released.count == 0);
    committer->catalog->commit++;
}

void committer_end_commit(struct committer *committer)
{
    if (committer->catalog->last_release < committer->catalog->commit)
        return;
    vec_foreach (blocks, &committer->catalog->released)
        block_cache_forget(committer->blocks, *blocks);
    ranges_remove_all(&committer->clean_tiles, &committer->catalog->released);
    room_release(committer->resources->room, committer->catalog);
}

void committer_add(struct committer *committer, struct record record)
{
    assert(worker_is(WORKER_COMMIT));
    assert(committer->writing && "I7: a start must learn that the file was written");
    struct error err = {0};
    /* A manifest with this record could not be replayed, so it must never be written. */
    if (catalog_apply(committer->catalog, &record, &err) != 0)
        fail(committer, &err);
    error_clear(&err);
    record_encode(&committer->group.operations, &record);
    committer->group.records++;
    if (record.kind == RECORD_HEADER)
        committer->has_recorded_header = true;
    if (record.kind == RECORD_SCOPE) /* format version 1 lacks it */
        manifest_allow_upgrade(committer->manifest);
}

int committer_change(struct committer *committer, const struct records *records, uint64_t more,
                     enum urgency urgency, struct error *err)
{
    struct buffer text = {0};
    vec_foreach (record, records)
        record_encode(&text, record);
    uint64_t size = text.count;
    vec_free(&text);
    if (committer_prepare(committer, size + more, urgency, err) != 0)
        return -1;
    committer_begin_commit(committer);
    vec_foreach (record, records)
        committer_add(committer, *record);
    committer_end_commit(committer);
    return failure_check(committer->resources->failure, err);
}

size_t committer_group_size(const struct committer *committer)
{
    return committer->group.records;
}

void committer_sync_data_first(struct committer *committer)
{
    carrier_require_sync(committer->carrier);
}

void committer_carry(struct committer *committer, struct range place, const char *pattern,
                     size_t size)
{
    carrier_offer(committer->carrier, place, pattern, size);
}

void committer_note_put(struct committer *committer, uint64_t bytes)
{
    committer->counts.bytes += bytes;
    manifest_allow_upgrade(committer->manifest);
}

void committer_count_copy(struct committer *committer, uint64_t bytes)
{
    committer->counts.copied += bytes;
}

void committer_note_new_tile(struct committer *committer, const struct tile *tile)
{
    ranges_add(&committer->group.new_tiles, tile_blocks(tile));
    ranges_add(&committer->clean_tiles, tile_blocks(tile));
}

bool committer_tile_is_new(const struct committer *committer, const struct tile *tile)
{
    return ranges_contain(&committer->group.new_tiles, tile->address);
}

bool committer_tile_is_clean(const struct committer *committer, const struct tile *tile)
{
    return (tile->flags & TILE_SEALED) == 0 &&
           ranges_contain(&committer->clean_tiles, tile->address);
}

int committer_prepare_filling(struct committer *committer, const struct tile *tile,
                              struct error *err)
{
    if (ranges_contain(&committer->clean_tiles, tile->address) ||
        committer_tile_is_new(committer, tile) ||
        ranges_contain(&committer->reserved_tiles, tile->address))
        return 0;
    if (room_reserve_used(committer->resources->room, tile_blocks(tile), err) != 0)
        return -1;
    ranges_add(&committer->reserved_tiles, tile_blocks(tile));
    return 0;
}

void committer_retire_tile(struct committer *committer, const struct tile *tile)
{
    ranges_remove(&committer->clean_tiles, tile_blocks(tile));
    block_cache_retire(committer->blocks, tile_blocks(tile));
}

static uint64_t compaction_allowance(const struct committer *committer)
{
    return MAX(committer->compaction_floor, committer->compacted_size / 2);
}

static void compact(struct committer *committer, const struct header *live)
{
    assert(worker_is(WORKER_COMMIT));
    struct manifest *manifest = committer->manifest;
    uint64_t size = manifest_lines(manifest)->size;
    if (size < committer->compact_after || !committer->writing ||
        failure_get(committer->resources->failure) != NULL)
        return;
    assert(committer->group.records == 0 && "I2: the catalog is written only when it is durable");
    struct record last[] = {open_record(committer), {RECORD_HEADER, .header = *live}};
    struct error err = {0};
    uint64_t inode = manifest_file(manifest)->opened.inode;
    /* I2: the new manifest carries nothing. */
    uint64_t changes = room_changes(committer->resources->room);
    bool syncs = carrier_has_unsynced(committer->carrier);
    if (syncs && sync_data(committer, &err) != 0) {
        error_clear(&err);
        return;
    }
    if (manifest_rewrite(manifest, committer->catalog, live->commit, last, COUNT_OF(last), &err) ==
        0) {
        committer->compacted_size = manifest_lines(manifest)->size;
        committer->compact_after = committer->carried_text = 0;
        if (syncs)
            carrier_note_synced(committer->carrier, changes, NULL);
    } else if (manifest_file(manifest)->opened.inode != inode) {
        fail(committer, &err); /* it is unknown which one a crash would keep */
    } else {
        log_line("%s. The manifest is compacted later", err.message);
        committer->compact_after = size + compaction_allowance(committer);
    }
    error_clear(&err);
}

void committer_compact(struct committer *committer, const struct header *live)
{
    uint64_t size = manifest_lines(committer->manifest)->size - committer->carried_text +
                    committer->carried_text / CARRIED_TEXT_WEIGHT;
    if (size >= committer->compacted_size + compaction_allowance(committer) ||
        manifest_awaits_upgrade(committer->manifest))
        compact(committer, live);
}

void committer_shed_carried(struct committer *committer, const struct header *live)
{
    if (committer->carried_text >
        MAX(committer->compaction_floor / 8, manifest_lines(committer->manifest)->size / 2))
        compact(committer, live);
}

int committer_stop(struct committer *committer, struct error *err)
{
    struct file *data = committer->data;
    struct io_stat now;
    (void)data->io->set_mode(data->io, data->path, committer->mode);
    int result = data->io->stat(data->io, data->fd, &now);
    if (result != 0)
        return file_error(data->path, "find it", result, err);
    if (committer_prepare(committer, HISTORY_RECORD_SIZE_LIMIT, URGENT, err) != 0)
        return -1;
    struct ranges unused = room_free_to_record(committer->resources->room);
    if (unused.count > 0 && committer_try_prepare(committer, unused.count * RECORD_SIZE_LIMIT +
                                                                 HISTORY_RECORD_SIZE_LIMIT))
        committer_add(committer, (struct record){RECORD_FREE, .ranges = unused});
    vec_free(&unused);
    committer_add(committer, (struct record){RECORD_STOP,
                                             .file = {.size = now.size, .modified = now.modified}});
    committer_sync_data_first(committer); /* the record names the length, which a trim has cut */
    if (committer_sync(committer, err) != 0)
        return -1;
    manifest_unpad(committer->manifest);
    return 0;
}

void committer_audit(const struct committer *committer)
{
    assert(committer->catalog->released.count == 0);
    catalog_audit(committer->catalog);
    room_audit(committer->resources->room, committer->catalog);
}
