#include "daemon/h5/branch.h"

/* Closes the groups whose names do not lie within the first `length` bytes of the path. */
static void shorten(struct branch *branch, size_t length)
{
    struct buffer *path = &branch->path;
    while (path->count > length) {
        library_close(&branch->groups.items[--branch->groups.count]);
        do
            path->count--;
        while (path->count > 0 && path->items[path->count - 1] != '/');
    }
}

hid_t branch_reach(struct branch *branch, hid_t root, const char *path, const char **name)
{
    size_t common = 0;
    while (common < branch->path.count && branch->path.items[common] == path[common])
        common++;
    shorten(branch, common);
    hid_t group = branch->groups.count > 0 ? branch->groups.items[branch->groups.count - 1] : root;
    *name = path + branch->path.count;
    for (const char *slash; (slash = strchr(*name, '/')) != NULL; *name = slash + 1) {
        size_t length = (size_t)(slash - *name);
        char *step = memory_copy(*name, length + 1);
        step[length] = '\0';
        group = H5Gopen2(group, step, H5P_DEFAULT);
        free(step);
        if (group < 0)
            break;
        vec_push(&branch->groups, group);
        buffer_add(&branch->path, *name, length + 1);
    }
    return group;
}

void branch_close(struct branch *branch)
{
    shorten(branch, 0);
    vec_free(&branch->groups);
    vec_free(&branch->path);
}
