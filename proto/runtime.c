#include "proto/runtime.h"

#include "base/hash.h"
#include "base/os/os.h"
#include "base/path.h"
#include "base/text.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static char *folder_from(const char *variable, const char *suffix)
{
    const char *value = getenv(variable);
    return value != NULL && *value != '\0' ? text_format("%s%s", value, suffix) : NULL;
}

/* Like mkdir -p. The caller learns of a failure when it looks at the result. */
static void make_folders(char *path)
{
    for (char *slash = strchr(path + 1, '/'); slash != NULL; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        (void)mkdir(path, 0700);
        *slash = '/';
    }
}

/* Whoever owns the folder, or a link to it, could stand in for a daemon. */
static int check_folder(char *name, struct error *err)
{
    struct stat link;
    struct stat folder;
    make_folders(name);
    if ((mkdir(name, 0700) != 0 && errno != EEXIST) || lstat(name, &link) != 0 ||
        stat(name, &folder) != 0)
        return error_set(err, ERROR_REFUSED, "%s", strerror(errno));
    if (!S_ISDIR(folder.st_mode))
        return error_set(err, ERROR_REFUSED, "it is not a folder");
    if (folder.st_uid != geteuid() || (link.st_uid != geteuid() && link.st_uid != 0))
        return error_set(err, ERROR_REFUSED, "it belongs to another user");
    if (faccessat(AT_FDCWD, name, W_OK | X_OK, AT_EACCESS) != 0)
        return error_set(err, ERROR_REFUSED, "%s", strerror(errno));
    return 0;
}

/* Takes the first that can be used. A batch job, for one, often inherits an XDG_RUNTIME_DIR that
 * its node lacks. The Python client's runtime.py has the same list. */
static int find_folder(char **folder, struct error *err)
{
    char *own = text_format("/h5writerd-%u", geteuid());
    char *names[] = {folder_from("H5WRITERD_RUNTIME_DIR", ""),
                     folder_from("XDG_RUNTIME_DIR", "/h5writerd"), text_format("/tmp%s", own),
                     folder_from("TMPDIR", own), text_format(OS_MEMORY_FOLDER "%s", own)};
    struct buffer causes = {0};
    *folder = NULL;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct error why = {0};
        if (*folder == NULL && names[i] != NULL && check_folder(names[i], &why) == 0 &&
            (*folder = realpath(names[i], NULL)) == NULL)
            error_format(&why, ERROR_REFUSED, "%s", strerror(errno));
        if (why.code != ERROR_NONE)
            buffer_printf(&causes, "%s%s: %s", causes.count > 0 ? "; " : "", names[i], why.message);
        error_clear(&why);
        free(names[i]);
    }
    if (*folder == NULL)
        error_format(err, ERROR_REFUSED,
                     "no runtime folder can be used (%s). Set H5WRITERD_RUNTIME_DIR to a folder of "
                     "your own",
                     causes.items);
    vec_free(&causes);
    free(own);
    return *folder != NULL ? 0 : -1;
}

/* Takes over `store`. */
static struct runtime_entry entry_of(const char *folder, char *store)
{
    struct short_text key = text_hex(XXH3_64bits(store, strlen(store)));
    return (struct runtime_entry){store, text_format("%s/%s.sock", folder, key.text),
                                  text_format("%s/%s.store", folder, key.text),
                                  text_format("%s/%s.log", folder, key.text)};
}

int runtime_locate(const char *store, struct runtime_entry *entry, struct error *err)
{
    *entry = (struct runtime_entry){0};
    if (*store == '\0')
        return error_set(err, ERROR_USAGE, "the path of the store is empty");
    char *resolved = path_resolve(store);
    if (resolved == NULL)
        return error_set(err, ERROR_UNAVAILABLE, "%s: %s", store,
                         errno == ENOENT ? "its folder does not exist" : strerror(errno));
    char *folder = NULL;
    if (find_folder(&folder, err) != 0) {
        free(resolved);
        return -1;
    }
    *entry = entry_of(folder, resolved);
    free(folder);
    return 0;
}

static int resolve_root(const char *root, char **resolved, struct error *err)
{
    struct stat found;
    if (stat(root, &found) != 0 || (*resolved = realpath(root, NULL)) == NULL)
        return error_set(err, ERROR_UNAVAILABLE, "--root %s: %s", root, strerror(errno));
    if (!S_ISDIR(found.st_mode))
        return error_set(err, ERROR_USAGE, "--root %s is not a folder", root);
    return 0;
}

int runtime_locate_folder(const char *root, pid_t pid, struct runtime_entry *entry,
                          struct error *err)
{
    *entry = (struct runtime_entry){0};
    char *folder = NULL;
    if ((root != NULL && resolve_root(root, &entry->store, err) != 0) ||
        find_folder(&folder, err) != 0) {
        runtime_entry_clear(entry);
        return -1;
    }
    entry->socket = text_format("%s/files-%d.sock", folder, pid);
    entry->log = text_format("%s/files.log", folder);
    free(folder);
    return 0;
}

void runtime_entry_clear(struct runtime_entry *entry)
{
    free(entry->store);
    free(entry->socket);
    free(entry->marker);
    free(entry->log);
    *entry = (struct runtime_entry){0};
}

int runtime_register(const struct runtime_entry *entry, struct error *err)
{
    FILE *file = fopen(entry->marker, "we");
    bool written = file != NULL && fputs(entry->store, file) >= 0;
    if (file == NULL || fclose(file) != 0 || !written)
        return error_set(err, ERROR_REFUSED, "cannot write %s: %s", entry->marker, strerror(errno));
    return 0;
}

void runtime_unregister(const struct runtime_entry *entry)
{
    (void)unlink(entry->socket);
    (void)unlink(entry->marker);
}

/* Skips what is not a whole marker, such as one that is being written: its name is its checksum. */
static void add_entry(struct runtime_entries *entries, const char *folder, const char *name)
{
    char *marker = text_format("%s/%s", folder, name);
    FILE *file = fopen(marker, "re");
    if (file != NULL) {
        char store[PATH_MAX + 1];
        store[fread(store, 1, PATH_MAX, file)] = '\0';
        (void)fclose(file);
        struct runtime_entry entry = entry_of(folder, memory_string(store));
        if (strcmp(entry.marker, marker) == 0)
            vec_push(entries, entry);
        else
            runtime_entry_clear(&entry);
    }
    free(marker);
}

static int compare_entries(const void *a, const void *b)
{
    return strcmp(((const struct runtime_entry *)a)->store,
                  ((const struct runtime_entry *)b)->store);
}

int runtime_list(struct runtime_entries *entries, struct error *err)
{
    *entries = (struct runtime_entries){0};
    char *folder = NULL;
    if (find_folder(&folder, err) != 0)
        return -1;
    DIR *listing = opendir(folder);
    if (listing == NULL) {
        error_format(err, ERROR_REFUSED, "cannot list %s: %s", folder, strerror(errno));
        free(folder);
        return -1;
    }
    for (const struct dirent *file = readdir(listing); file != NULL; file = readdir(listing)) {
        const char *extension = strrchr(file->d_name, '.');
        if (extension != NULL && strcmp(extension, ".store") == 0)
            add_entry(entries, folder, file->d_name);
    }
    closedir(listing);
    free(folder);
    if (entries->count > 0)
        qsort(entries->items, entries->count, sizeof *entries->items, compare_entries);
    return 0;
}

void runtime_entries_clear(struct runtime_entries *entries)
{
    vec_foreach (entry, entries)
        runtime_entry_clear(entry);
    vec_free(entries);
}
