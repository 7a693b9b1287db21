#include "base/owner_record.h"

#include "base/os/os.h"
#include "base/path.h"

#include <fcntl.h>
#include <unistd.h>

#define RECORD_KEY "h5writerd_owner"
#define RECORD_START "{\"" RECORD_KEY "\":"
#define LEASE_START RECORD_START "1,\"lease\":{\"id\":\""
#define RECORD_LIMIT (64 * KIB)
#define LONGEST_LEASE_SECONDS 3600

static bool starts_with(const struct buffer *text, const char *start)
{
    return text->items != NULL && strncmp(text->items, start, strlen(start)) == 0;
}

/* A record is rarely synced, so a power cut may leave it empty, or as zeros. */
static bool is_record(const struct buffer *text)
{
    size_t zeros = 0;
    while (zeros < text->count && text->items[zeros] == '\0')
        zeros++;
    return text->count < RECORD_LIMIT && (zeros == text->count || starts_with(text, RECORD_START));
}

/* Returns an errno. */
static int read_text(const char *path, bool afresh, struct buffer *text)
{
    struct stat file;
    int fd = path_open(path, O_RDONLY | O_NOFOLLOW);
    if (fd < 0)
        return errno == ELOOP ? EEXIST : errno;
    int error = fstat(fd, &file) == 0 ? 0 : errno;
    if (error == 0 && !S_ISREG(file.st_mode))
        error = EEXIST;
    if (afresh) {
        os_refresh(fd);
        os_drop_cache(fd, 0, 0);
    }
    buffer_add(text, "", 0);
    for (ssize_t size = 1; error == 0 && size > 0 && text->count < RECORD_LIMIT;) {
        char bytes[BLOCK];
        size = OS_RETRY(read(fd, bytes, sizeof bytes));
        if (size < 0)
            error = errno;
        else
            buffer_add(text, bytes, (size_t)size);
    }
    close(fd);
    return error == 0 && !is_record(text) ? EEXIST : error;
}

static bool parse_lease(json_t *json, struct lease *lease)
{
    const char *id = NULL;
    const char *beat = NULL;
    const char *device = NULL;
    int local = 0;
    int settled = 0;
    int displaced = 0;
    if (json_unpack(json, "{ss ss ss sF sb sb sb}", "id", &id, "beat", &beat, "device", &device,
                    "seconds", &lease->seconds, "local", &local, "settled", &settled, "displaced",
                    &displaced) != 0)
        return false;
    lease->seconds = MIN(lease->seconds, LONGEST_LEASE_SECONDS);
    lease->local = local;
    lease->settled = settled;
    lease->displaced = displaced;
    return text_parse_hex(id, &lease->id) && text_parse_hex(beat, &lease->beat) &&
           text_parse_hex(device, &lease->device);
}

struct owner_record owner_record_read(const char *path, bool afresh)
{
    struct owner_record record = {0};
    record.error = read_text(path, afresh, &record.text);
    if (record.error == 0)
        record.json = json_loadb(record.text.items, record.text.count, 0, NULL);
    record.has_lease = parse_lease(json_object_get(record.json, "lease"), &record.lease);
    return record;
}

void owner_record_clear(struct owner_record *record)
{
    vec_free(&record->text);
    json_decref(record->json);
    *record = (struct owner_record){0};
}

bool owner_record_has(const struct owner_record *record, uint64_t lease_id)
{
    char *start = text_format(LEASE_START "%s", text_hex(lease_id).text);
    bool has = record->error == 0 && starts_with(&record->text, start);
    free(start);
    return has;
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

/* Takes over `ours`. A system that cannot tell its boots apart has "", which equals nothing. */
static bool agrees(const struct owner_record *record, const char *key, json_t *ours)
{
    bool same =
        json_string_length(ours) > 0 && json_equal(json_object_get(record->json, key), ours);
    json_decref(ours);
    return same;
}

bool owner_record_is_of_this_host(const struct owner_record *record)
{
    return agrees(record, "host", this_host());
}

bool owner_record_is_of_this_boot(const struct owner_record *record)
{
    return agrees(record, "boot", this_boot());
}

char *owner_record_describe(const struct owner_record *record)
{
    const char *host = NULL;
    json_int_t pid = 0;
    json_int_t uid = 0;
    json_t *addresses = NULL;
    if (json_unpack(record->json, "{ss sI sI so}", "host", &host, "pid", &pid, "uid", &uid,
                    "addresses", &addresses) != 0)
        return NULL;
    struct buffer text = {0};
    buffer_printf(
        &text, "Its owner is pid %" JSON_INTEGER_FORMAT " of user %" JSON_INTEGER_FORMAT " on %s%s",
        pid, uid, host, json_array_size(addresses) > 0 ? ", which listens on" : "");
    for (size_t i = 0; i < json_array_size(addresses); i++)
        if (json_is_string(json_array_get(addresses, i)))
            buffer_printf(&text, " %s", json_string_value(json_array_get(addresses, i)));
    char *printable = text_printable(text.items);
    vec_free(&text);
    return printable;
}

json_t *owner_facts(const char *addresses, bool lent)
{
    json_t *list = json_array();
    for (const char *at = addresses; *at != '\0'; at += strspn(at, " ")) {
        size_t length = strcspn(at, " ");
        json_array_append_new(list, json_stringn(at, length));
        at += length;
    }
    json_t *facts = json_pack("{so so si sI so}", "host", this_host(), "boot", this_boot(), "pid",
                              getpid(), "uid", (json_int_t)geteuid(), "addresses", list);
    if (lent)
        json_object_set_new(facts, "lent", json_true());
    return facts;
}

/* The lease comes first and its numbers have one width, so that a renewal changes only the digits
 * of the beat. */
static char *format_record(const struct lease *lease, const json_t *facts)
{
    json_t *record = json_pack("{si}", RECORD_KEY, 1);
    json_object_update_new(record, json_pack("{sn}", "lease"));
    json_object_update_new(record, json_deep_copy(facts));
    if (lease != NULL)
        json_object_set_new(record, "lease",
                            json_pack("{ss ss ss sf sb sb sb}", "id", text_hex(lease->id).text,
                                      "beat", text_hex(lease->beat).text, "device",
                                      text_hex(lease->device).text, "seconds", lease->seconds,
                                      "local", lease->local, "settled", lease->settled, "displaced",
                                      lease->displaced));
    else
        json_object_del(record, "lease");
    char *text = json_dumps(record, JSON_COMPACT);
    json_decref(record);
    return text;
}

int owner_record_write(int fd, const struct lease *lease, const json_t *facts)
{
    struct stat file;
    if (fstat(fd, &file) != 0)
        return -errno;
    /* Spaces cover the end of a longer record, so that one write is enough. */
    char *record = format_record(lease, facts);
    char *line = text_format("%-*s\n", (int)MAX(file.st_size - 1, 0), record);
    ssize_t written = OS_RETRY(pwrite(fd, line, strlen(line), 0));
    int result = written < 0 ? -errno : 0;
    if (written >= 0 && (size_t)written < strlen(line))
        result = -ENOSPC;
    free(line);
    free(record);
    return result;
}
