#include "daemon/api/names.h"

#include "base/owner_record.h"
#include "base/text.h"
#include "daemon/format/superblock.h"
#include "daemon/journal/journal.h"
#include "daemon/journal/recovery.h"
#include "daemon/store/history.h"
#include "proto/owner.h"

#include <ctype.h>
#include <errno.h>
#include <fnmatch.h>
#include <sys/stat.h>

#define LEAST_USER_BLOCK 512

/* What we keep beside an HDF5 file, with the drafts and the saved copies of each. */
static const char *const sidecar_patterns[] = {
    "*.manifest",   "*.manifest[.-]*", "*.journal",   "*.journal[.-]*", "*.owner",
    "*.owner[.-]*", "*.undo",          "*.undo[.-]*", "*.creating",
};

/* Those of them that are opened as they are found. Any other is removed before it is made. */
static const char *const opened_suffixes[] = {
    MANIFEST_SUFFIX,         JOURNAL_SUFFIX, JOURNAL_DRAFT_SUFFIX,
    JOURNAL_NEW_FILE_SUFFIX, OWNER_SUFFIX,   (MANIFEST_SUFFIX MANIFEST_DRAFT_SUFFIX)};

/* In either case, which some file systems do not tell apart. */
static bool is_sidecar(const char *path)
{
    char *name = memory_string(strrchr(path, '/') + 1);
    for (char *at = name; *at != '\0'; at++)
        *at = (char)tolower((unsigned char)*at);
    bool found = false;
    for (size_t i = 0; i < COUNT_OF(sidecar_patterns) && !found; i++)
        found = fnmatch(sidecar_patterns[i], name, 0) == 0;
    free(name);
    return found;
}

/* A link in the place of one would lead our writes to any file, and a pipe would block the open. */
static int check_sidecars(const char *path, struct error *err)
{
    int result = 0;
    for (size_t i = 0; i < COUNT_OF(opened_suffixes) && result == 0; i++) {
        char *sidecar = text_format("%s%s", path, opened_suffixes[i]);
        struct stat found;
        if (lstat(sidecar, &found) == 0 && !S_ISREG(found.st_mode)) {
            result = error_set(err, ERROR_REFUSED,
                               "%s is %s, and h5writerd needs that name for a file of its own. "
                               "Move it away on the daemon's machine",
                               sidecar,
                               S_ISLNK(found.st_mode) ? "a symbolic link" : "not a regular file");
            err->number = EACCES;
        }
        free(sidecar);
    }
    return result;
}

static bool lies_under(const char *path, const char *folder)
{
    size_t length = strcmp(folder, "/") == 0 ? 0 : strlen(folder);
    return strncmp(path, folder, length) == 0 && path[length] == '/';
}

static int refuse_name(const char *name, const char *why, struct error *err)
{
    error_format(err, ERROR_REFUSED, "'%s' %s. Name an HDF5 file under the daemon's --root", name,
                 why);
    err->number = EACCES;
    return -1;
}

static int resolve_joined(const struct root *root, const char *name, const char *joined,
                          char **path, struct error *err)
{
    /* Before the disk is asked, so that the answer tells nothing of what lies outside. */
    if (root->confines && strstr(joined + strlen(root->path), "/../") != NULL)
        return refuse_name(name, "has a part '..'", err);
    int result = root->io->resolve(root->io, joined, path);
    if (result != 0) {
        error_format(err, ERROR_REFUSED, "%s: cannot reach its folder: %s", name,
                     strerror(-result));
        err->number = -result;
        return -1;
    }
    if (root->confines && !lies_under(*path, root->path))
        return refuse_name(name, "does not lead to a file in the served folder", err);
    if (root->confines && is_sidecar(*path))
        return refuse_name(name, "has the name of a file that h5writerd keeps for itself", err);
    return root->confines ? check_sidecars(*path, err) : 0;
}

static int resolve_only_file(const struct root *root, const char *name, char **path,
                             struct error *err)
{
    if (strcmp(name + strspn(name, "/"), strrchr(root->path, '/') + 1) != 0)
        return error_set(err, ERROR_REFUSED,
                         "this daemon serves only %s, and not '%s'. For several files, start it "
                         "with --root FOLDER",
                         root->path, name);
    *path = memory_string(root->path);
    return 0;
}

int names_resolve(const struct root *root, const struct buffer *name, char **path,
                  struct error *err)
{
    *path = NULL;
    if (name->count == 0 && root->is_file) {
        *path = memory_string(root->path);
        return 0;
    }
    if (name->count == 0)
        return error_set(err, ERROR_USAGE,
                         "this daemon serves a folder, so the address must name a file in it, as "
                         "tcp://host:port/run1/x.h5 and unix:///path/to.sock?file=run1/x.h5 do");
    if (memchr(name->items, '\0', name->count) != NULL)
        return error_set(err, ERROR_USAGE, "the name of the file has a NUL in it");
    char *text = text_format("%.*s", (int)name->count, name->items);
    char *joined = text_format("%s/%s", root->path, text);
    int result = root->is_file ? resolve_only_file(root, text, path, err)
                               : resolve_joined(root, text, joined, path, err);
    if (result != 0) {
        free(*path);
        *path = NULL;
    }
    free(joined);
    free(text);
    return result;
}

const char *names_of_path(const struct root *root, const char *path)
{
    if (root->is_file)
        return strrchr(path, '/') + 1;
    return path + (strcmp(root->path, "/") == 0 ? 0 : strlen(root->path)) + 1;
}

/* The superblock is at the start, or after a user block whose size is a power of two. */
static int find_signature(struct file *file, bool *found, struct error *err)
{
    char bytes[sizeof HDF5_SIGNATURE - 1];
    for (uint64_t at = 0; !*found && at + sizeof bytes <= file->opened.size;
         at = MAX(2 * at, LEAST_USER_BLOCK)) {
        if (file_read_any(file, bytes, sizeof bytes, at, err) != 0)
            return -1;
        *found = memcmp(bytes, HDF5_SIGNATURE, sizeof bytes) == 0;
    }
    return 0;
}

int names_check_store(const struct root *root, const char *path, bool overwrite, struct error *err)
{
    struct io_stat found;
    /* The start of a store has its own words for each of these. */
    if (root->io->stat_path(root->io, path, &found) != 0 || !S_ISREG(found.mode) ||
        (!overwrite && recovery_finds_sidecar(root->io, path, MANIFEST_SUFFIX)))
        return 0;
    struct file file = {0};
    int result = file_open(&file, root->io, path, 0);
    if (result != 0)
        return error_set(err, ERROR_REFUSED, "%s: cannot open it: %s", path, strerror(-result));
    bool is_hdf5 = false;
    result = find_signature(&file, &is_hdf5, err);
    file_close(&file);
    if (result != 0 || is_hdf5)
        return result;
    return error_set(err, ERROR_REFUSED,
                     "%s is not an HDF5 file, so it is left as it is. Choose another name, or "
                     "move it away on the daemon's machine",
                     path);
}

enum store_state {
    NO_STORE, /* or none whose manifest can be read */
    STORE_BLANK,
    STORE_STOPPED,
    STORE_UNSTOPPED, /* its manifest may hold commits that the file does not show */
};

static enum store_state state_of(struct io *io, const char *path, const struct history *history)
{
    if (!history->stopped)
        return STORE_UNSTOPPED;
    /* The manifest speaks only for the file that it stopped with, and not for one put there since.
     */
    struct io_stat file;
    bool unchanged = io->stat_path(io, path, &file) == 0 && file.size == history->stop_size &&
                     file.modified == history->stop_time;
    bool blank = history->catalog->commit == 0 && history->catalog->foreign_end == 0;
    return unchanged && blank ? STORE_BLANK : STORE_STOPPED;
}

static enum store_state find_store(struct io *io, const char *path)
{
    char *manifest_path = text_format("%s" MANIFEST_SUFFIX, path);
    struct manifest *manifest = manifest_new();
    struct history history = {0};
    struct error ignored = {0};
    enum store_state state = NO_STORE;
    if (file_open(manifest_file(manifest), io, manifest_path, 0) == 0) {
        if (history_read(manifest, &history, &ignored) == 0)
            state = state_of(io, path, &history);
        else
            state = owner_is_recorded(path) ? STORE_UNSTOPPED : NO_STORE;
    }
    error_clear(&ignored);
    history_free(&history);
    manifest_free(manifest);
    free(manifest_path);
    return state;
}

bool names_was_lent(struct io *io, const char *path)
{
    return owner_has_lent(path) && !recovery_finds_sidecar(io, path, MANIFEST_SUFFIX) &&
           io->stat_path(io, path, &(struct io_stat){0}) == 0;
}

void names_remove_blank_store(struct io *io, const char *path)
{
    if (find_store(io, path) != STORE_BLANK || io->remove(io, path) != 0)
        return;
    char *manifest_path = text_format("%s" MANIFEST_SUFFIX, path);
    (void)io->remove(io, manifest_path);
    free(manifest_path);
}

void names_set_manifest_aside(struct io *io, const char *path)
{
    struct file manifest = {.io = io, .path = text_format("%s" MANIFEST_SUFFIX, path)};
    if (find_store(io, path) != NO_STORE) {
        char *kept = file_unused_path(&manifest, "old");
        (void)io->rename(io, manifest.path, kept, false);
        free(kept);
    }
    free(manifest.path);
}

static int check_store_is_at_rest(struct io *io, const char *path, struct error *err)
{
    bool served = owner_is_alive(path);
    if (!served && find_store(io, path) != STORE_UNSTOPPED)
        return 0;
    char *word = text_shell_word(path);
    if (served)
        error_format(err, ERROR_REFUSED,
                     "%s is being served as a store of chunks. Close it there, or run `h5writerctl "
                     "stop --store %s`",
                     path, word);
    else
        error_format(err, ERROR_REFUSED,
                     "%s is a store of chunks whose daemon was cut off, and may not show all its "
                     "commits yet. Run `h5writerctl resume --store %s` first",
                     path, word);
    err->number = served ? EAGAIN : 0;
    free(word);
    return -1;
}

static int check_is_hdf5(struct io *io, const char *path, struct error *err)
{
    struct journal *journal = NULL;
    if (journal_open(&(struct journal_options){io, path, JOURNAL_READ, JOURNAL_LIMITS}, &journal,
                     err) == 0)
        return journal_close(journal, err);
    if (err->code != ERROR_CORRUPT)
        return -1;
    error_clear(err); /* it has a journal or the mark, so it is one of ours */
    return 0;
}

int names_check_writable(const struct root *root, const char *path, enum journal_mode mode,
                         struct error *err)
{
    struct io_stat found;
    if (mode == JOURNAL_READ || mode == JOURNAL_CREATE ||
        root->io->stat_path(root->io, path, &found) != 0)
        return 0;
    if (check_store_is_at_rest(root->io, path, err) != 0)
        return -1;
    /* In any other case the journal itself looks for a superblock. */
    bool replaces = mode == JOURNAL_REPLACE || found.size == 0;
    return root->confines && replaces ? check_is_hdf5(root->io, path, err) : 0;
}
