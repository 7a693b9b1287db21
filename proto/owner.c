#include "proto/owner.h"

#include "base/os/os.h"
#include "base/path.h"
#include "base/text.h"
#include "proto/address.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define RECORD_KEY "h5writerd_owner"
#define RECORD_START "{\"" RECORD_KEY "\":"
#define RECORD_LIMIT (64 * KIB)

static char *record_path(const char *store)
{
    return text_format("%s.owner", store);
}

/* The start of the file that has the record's name, with a NUL after it. `items` is NULL unless it
 * is a regular file that can be read. */
static struct buffer read_start(const char *store)
{
    struct buffer text = {0};
    struct stat file;
    char *path = record_path(store);
    int fd = path_open(path, O_RDONLY | O_NOFOLLOW);
    free(path);
    if (fd < 0)
        return text;
    char *bytes = memory_resize(NULL, RECORD_LIMIT);
    bool regular = fstat(fd, &file) == 0 && S_ISREG(file.st_mode);
    ssize_t size = regular ? read(fd, bytes, RECORD_LIMIT) : -1;
    if (size >= 0)
        buffer_add(&text, bytes, (size_t)size);
    free(bytes);
    close(fd);
    return text;
}

/* A record is rarely synced, so a power cut may leave it empty, or as zeros. */
bool owner_is_recorded(const char *store)
{
    struct buffer text = read_start(store);
    size_t zeros = 0;
    while (zeros < text.count && text.items[zeros] == '\0')
        zeros++;
    bool ours =
        text.items != NULL && text.count < RECORD_LIMIT &&
        (zeros == text.count || strncmp(text.items, RECORD_START, strlen(RECORD_START)) == 0);
    vec_free(&text);
    return ours;
}

static json_t *read_record(const char *store)
{
    struct buffer text = read_start(store);
    json_t *record = json_loadb(text.items, text.count, 0, NULL);
    vec_free(&text);
    return record;
}

bool owner_has_lent(const char *store)
{
    json_t *record = read_record(store);
    bool lent = json_is_true(json_object_get(record, "lent"));
    json_decref(record);
    return lent;
}

static json_t *this_host(void)
{
    char host[_POSIX_HOST_NAME_MAX + 1] = {0};
    (void)gethostname(host, _POSIX_HOST_NAME_MAX);
    return text_json(host);
}

static json_t *this_boot(void)
{
    char boot[OS_BOOT_ID_SIZE];
    os_boot_id(boot);
    return text_json(boot);
}

static char *format_record(const char *addresses, bool lent)
{
    json_t *list = json_array();
    for (const char *at = addresses; *at != '\0'; at += strspn(at, " ")) {
        size_t length = strcspn(at, " ");
        json_array_append_new(list, json_stringn(at, length));
        at += length;
    }
    json_t *record =
        json_pack("{si so so si sI so}", RECORD_KEY, 1, "host", this_host(), "boot", this_boot(),
                  "pid", getpid(), "uid", (json_int_t)geteuid(), "addresses", list);
    if (lent)
        json_object_set_new(record, "lent", json_true());
    char *text = json_dumps(record, JSON_COMPACT);
    json_decref(record);
    return text;
}

int owner_record(const char *store, const char *addresses, bool lent, struct error *err)
{
    owner_erase(store);
    char *path = record_path(store);
    char *text = format_record(addresses, lent);
    FILE *file = fopen(path, "wxe");
    bool written = file != NULL && fprintf(file, "%s\n", text) > 0;
    if (written && lent) /* the next start relies on this one */
        written = fflush(file) == 0 && os_sync(fileno(file)) == 0;
    int result = 0;
    if (file == NULL || fclose(file) != 0 || !written)
        result = error_set(err, ERROR_REFUSED, "cannot write %s: %s", path, strerror(errno));
    if (result != 0 && file != NULL)
        (void)unlink(path);
    free(text);
    free(path);
    return result;
}

void owner_erase(const char *store)
{
    char *path = record_path(store);
    if (owner_is_recorded(store))
        (void)unlink(path);
    free(path);
}

/* The lock that someone has on the manifest. Its type is F_UNLCK if there is none. Its pid is not
 * above 0 if the holder is on another machine, or hidden by a namespace. */
static struct flock manifest_holder(const char *store)
{
    struct flock lock = {.l_type = F_WRLCK, .l_len = 1};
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
static bool is_current(const json_t *record, pid_t holder)
{
    json_t *host = this_host();
    json_t *boot = this_boot();
    bool same_host = json_equal(json_object_get(record, "host"), host);
    bool same_boot = json_equal(json_object_get(record, "boot"), boot);
    json_decref(host);
    json_decref(boot);
    if (holder > 0)
        return same_boot && json_integer_value(json_object_get(record, "pid")) == holder;
    return same_boot || !same_host;
}

static char *describe_record(json_t *record)
{
    const char *host = NULL;
    json_int_t pid = 0;
    json_int_t uid = 0;
    json_t *addresses = NULL;
    if (json_unpack(record, "{ss sI sI so}", "host", &host, "pid", &pid, "uid", &uid, "addresses",
                    &addresses) != 0)
        return NULL;
    struct buffer text = {0};
    buffer_printf(&text,
                  "Its owner is pid %" JSON_INTEGER_FORMAT " of user %" JSON_INTEGER_FORMAT
                  " on %s, which listens on",
                  pid, uid, host);
    for (size_t i = 0; i < json_array_size(addresses); i++)
        if (json_is_string(json_array_get(addresses, i)))
            buffer_printf(&text, " %s", json_string_value(json_array_get(addresses, i)));
    char *printable = text_printable(text.items);
    vec_free(&text);
    return printable;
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
    json_t *record = read_record(store);
    char *text = is_current(record, lock.l_pid) ? describe_record(record) : NULL;
    json_decref(record);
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
    json_t *record = read_record(entry->store);
    const json_t *addresses = json_object_get(record, "addresses");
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
    json_decref(record);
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
