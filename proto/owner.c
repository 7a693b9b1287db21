#include "proto/owner.h"

#include "base/os/os.h"
#include "base/owner_record.h"
#include "base/path.h"
#include "base/text.h"
#include "proto/address.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/un.h>
#include <unistd.h>

static struct owner_record read_record(const char *store)
{
    char *path = text_format("%s" OWNER_SUFFIX, store);
    struct owner_record record = owner_record_read(path, false);
    free(path);
    return record;
}

bool owner_is_recorded(const char *store)
{
    struct owner_record record = read_record(store);
    bool recorded = record.error == 0;
    owner_record_clear(&record);
    return recorded;
}

bool owner_has_lent(const char *store)
{
    struct owner_record record = read_record(store);
    bool lent = json_is_true(json_object_get(record.json, "lent"));
    owner_record_clear(&record);
    return lent;
}

/* The lock that someone has on the manifest. Its type is F_UNLCK if there is none. Its pid is not
 * above 0 if the holder is on another machine, or hidden by a namespace. */
static struct flock manifest_holder(const char *store)
{
    struct flock lock = {.l_type = F_WRLCK};
    char *path = text_format("%s.manifest", store);
    int fd = path_open(path, O_RDONLY);
    if (fd < 0 || fcntl(fd, F_GETLK, &lock) != 0)
        lock = (struct flock){.l_type = F_UNLCK};
    if (fd >= 0)
        close(fd);
    free(path);
    return lock;
}

bool owner_is_alive(const char *store)
{
    return manifest_holder(store).l_type != F_UNLCK;
}

/* Whether the record can be that of the lock's holder, and not of a daemon before it. */
static bool is_current(const struct owner_record *record, pid_t holder)
{
    bool same_boot = owner_record_is_of_this_boot(record);
    if (holder > 0)
        return same_boot && json_integer_value(json_object_get(record->json, "pid")) == holder;
    return same_boot || !owner_record_is_of_this_host(record);
}

static char *describe_by_data_file(const char *store)
{
    int fd = path_open(store, O_RDONLY);
    if (fd < 0)
        return NULL;
    pid_t holder = os_range_lock_holder(fd);
    close(fd);
    return holder > 0 ? text_format("Its owner is pid %d", holder) : NULL;
}

char *owner_describe(const char *store)
{
    struct flock lock = manifest_holder(store);
    if (lock.l_type == F_UNLCK)
        return describe_by_data_file(store);
    struct owner_record record = read_record(store);
    char *text = is_current(&record, lock.l_pid) ? owner_record_describe(&record) : NULL;
    owner_record_clear(&record);
    return text;
}

/* Whether a path ends in the name of this store's socket. */
static bool names_socket(const struct runtime_entry *entry, const char *path)
{
    const char *name = strrchr(path, '/');
    return name != NULL && strcmp(name, strrchr(entry->socket, '/')) == 0;
}

static char *recorded_socket(const struct runtime_entry *entry)
{
    struct owner_record record = read_record(entry->store);
    const json_t *addresses = json_object_get(record.json, "addresses");
    char *path = NULL;
    for (size_t i = 0; i < json_array_size(addresses) && path == NULL; i++) {
        const char *text = json_string_value(json_array_get(addresses, i));
        struct address address = {0};
        struct error ignored = {0};
        if (text != NULL && address_parse(text, &address, &ignored) == 0 &&
            address.kind == ADDRESS_UNIX && names_socket(entry, address.name))
            path = memory_string(address.name);
        address_clear(&address);
        error_clear(&ignored);
    }
    owner_record_clear(&record);
    return path;
}

static char *held_socket(const struct runtime_entry *entry)
{
    pid_t holder = manifest_holder(entry->store).l_pid;
    char path[PATH_MAX];
    if (holder <= 0 || !os_find_held_socket(holder, strrchr(entry->socket, '/') + 1, path))
        return NULL;
    return memory_string(path);
}

char *owner_socket(const struct runtime_entry *entry, enum owner_route route)
{
    if (route == ROUTE_RUNTIME)
        return memory_string(entry->socket);
    return route == ROUTE_RECORD ? recorded_socket(entry) : held_socket(entry);
}

/* The kernel gives both facts. The peer's name is the one that it bound, whichever links led us to
 * it, and that name is the hash of its store's path. */
bool owner_is_peer(const struct runtime_entry *entry, int fd)
{
    uid_t user = 0;
    struct {
        struct sockaddr_un address;
        char end;
    } bound = {0};
    return os_peer(fd, NULL, &user) == 0 && user == geteuid() &&
           getpeername(fd, (struct sockaddr *)&bound.address, &(socklen_t){sizeof bound.address}) ==
               0 &&
           names_socket(entry, bound.address.sun_path);
}
