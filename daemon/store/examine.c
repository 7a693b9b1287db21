#include "daemon/store/examine.h"

#include "base/text.h"
#include "daemon/store/diagnose.h"

static int open_to_read(struct file *file, struct io *io, const char *path, unsigned flags,
                        struct error *err)
{
    int result = file_open(file, io, path, flags);
    return result == 0 ? 0 : file_error(path, "open it", result, err);
}

static void add_problem(json_t *problems, char *text)
{
    json_array_append_new(problems, text_json(text));
    free(text);
}

static int examine(const struct store_options *options, struct file *data,
                   struct manifest *manifest, struct history *history, json_t *problems,
                   json_t *drops, struct error *err)
{
    struct diagnosis diagnosis;
    int result = diagnose(options, data, manifest, history, &diagnosis, err);
    if (diagnosis.live == NULL || json_array_size(diagnosis.drops) > 0)
        json_array_extend(problems, diagnosis.notices);
    if (diagnosis.live != NULL && diagnosis.live->commit < history->catalog->commit)
        add_problem(problems,
                    text_format("%s: the file does not show its latest commits yet", data->path));
    if (manifest->torn_size > 0)
        add_problem(problems, text_format("%s ends in a torn line", manifest->file.path));
    json_array_extend(drops, diagnosis.drops);
    if (diagnosis.edited) {
        catalog_free(history->catalog);
        history->catalog = NULL;
    }
    diagnosis_free(&diagnosis);
    return result;
}

int store_examine(const struct store_options *options, struct catalog **catalog, json_t *problems,
                  json_t *drops, struct error *err)
{
    *catalog = NULL;
    char *path = NULL;
    int result = options->io->resolve(options->io, options->path, &path);
    if (result != 0)
        return file_error(options->path, "find it", result, err);
    char *manifest_path = text_format("%s" MANIFEST_SUFFIX, path);
    struct file data = {0};
    struct manifest manifest = {0};
    struct history history = {0};
    if (open_to_read(&manifest.file, options->io, manifest_path, 0, err) != 0 ||
        open_to_read(&data, options->io, path, IO_DIRECT, err) != 0) {
        result = -1;
    } else if (history_read(&manifest, &history, err) != 0) {
        result = err->code == ERROR_CORRUPT ? advise_on_wrong_manifest(options, path, err) : -1;
    } else {
        result = examine(options, &data, &manifest, &history, problems, drops, err);
        *catalog = history.catalog;
        history.catalog = NULL;
    }
    history_free(&history);
    file_close(&data);
    file_close(&manifest.file);
    free(manifest_path);
    free(path);
    return result;
}
