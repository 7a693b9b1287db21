#include "daemon/api/reductions.h"

#include "base/text.h"

/* Returns the list, which belongs to the status. */
static json_t *add_common(const struct io_disk *disk, json_t *status)
{
    json_t *list = json_array();
    json_object_set_new(status, "file_system", json_string(disk->name));
    json_object_set_new(status, "reduced", list);
    if (disk->in_memory)
        text_list_add(list, "Nothing on %s outlasts a restart of the machine.", disk->name);
    if (disk->shared) {
        text_list_add(list, "A commit is only as durable as a sync on %s.", disk->name);
        text_list_add(list, "After a crash, another host must wait before it can take over.");
    }
    if (disk->remote)
        text_list_add(list, "The file stays writable, so h5py's mode \"w\" would empty it.");
    return list;
}

void reductions_of_store(const struct io_disk *disk, json_t *status)
{
    json_t *list = add_common(disk, status);
    if (disk->shared || disk->displaced_owner)
        text_list_add(list,
                      "Readers cannot be detected, so only `h5writerctl trim FILE --no-readers` "
                      "frees the space of replaced chunks and old headers.");
    if (disk->mandatory_locks)
        text_list_add(list, "While a daemon serves it, h5py opens it only with locking=False.");
}

void reductions_of_journal(const struct io_disk *disk, json_t *status)
{
    json_t *list = add_common(disk, status);
    if (disk->shared)
        text_list_add(list,
                      "Its lock may not reach other hosts, so read it only once it is closed.");
}
