#include "daemon/h5/walk.h"

#include "base/text.h"
#include "daemon/h5/library.h"

#include <assert.h>

struct h5_walk {
    struct h5_reader *reader;
    enum h5_walk_kind kind;
    struct ranges seen; /* addresses */
    VEC(struct h5_link) links;
    size_t given; /* how many of them */
};

static void enqueue(struct h5_walk *walk, const char *parent, const char *name, struct h5_link link)
{
    if (link.kind == H5_LINK_FIRST && ranges_contain(&walk->seen, link.address))
        link.kind = H5_LINK_REPEATED;
    if (link.kind != H5_LINK_FIRST && walk->kind == H5_EVERY_OBJECT)
        return;
    if (link.kind == H5_LINK_FIRST && link.address < ADDRESS_LIMIT) {
        ranges_add(&walk->seen, (struct range){link.address, link.address + 1});
        draft_progress(h5_reader_draft(walk->reader));
    }
    link.path = text_format("%s/%s", parent, name);
    vec_push(&walk->links, link);
}

static herr_t take_link(hid_t group, const char *name, const H5L_info_t *info, void *context)
{
    struct h5_walk *walk = context;
    struct h5_link link = {.kind = H5_LINK_FIRST};
    if (info->type != H5L_TYPE_HARD) {
        link.kind = info->type == H5L_TYPE_SOFT ? H5_LINK_SOFT : H5_LINK_EXTERNAL;
    } else {
#if H5_VERSION_GE(1, 12, 0)
        haddr_t address;
        if (H5VLnative_token_to_addr(group, info->u.token, &address) < 0)
            return -1;
        link.address = address;
#else
        (void)group;
        link.address = info->u.address;
#endif
    }
    enqueue(walk, walk->given == 1 ? "" : walk->links.items[walk->given - 1].path, name, link);
    return 0;
}

struct h5_walk *h5_walk_new(struct h5_reader *reader, enum h5_walk_kind kind)
{
    struct h5_walk *walk =
        memory_copy(&(struct h5_walk){.reader = reader, .kind = kind}, sizeof *walk);
    enqueue(walk, "", "", (struct h5_link){.address = h5_reader_superblock(reader)->root});
    return walk;
}

void h5_walk_free(struct h5_walk *walk)
{
    vec_foreach (link, &walk->links)
        free(link->path);
    vec_free(&walk->links);
    vec_free(&walk->seen);
    free(walk);
}

bool h5_walk_next(struct h5_walk *walk, struct h5_link *link)
{
    if (walk->given == walk->links.count)
        return false;
    draft_progress(h5_reader_draft(walk->reader));
    *link = walk->links.items[walk->given++];
    return true;
}

int h5_walk_descend(struct h5_walk *walk, struct error *err)
{
    assert(walk->given > 0);
    LIBRARY_SCOPE;
    H5_iter_order_t order = walk->kind == H5_EVERY_NAME ? H5_ITER_INC : H5_ITER_NATIVE;
    struct h5_link link = walk->links.items[walk->given - 1];
    const char *rest = NULL;
    SCOPED_ID parent = h5_reader_approach(walk->reader, link.path, &rest);
    if (H5Literate_by_name(parent, rest, H5_INDEX_NAME, order, NULL, take_link, walk, H5P_DEFAULT) <
        0) {
        h5_reader_note_damage(walk->reader);
        return library_fail(err, ERROR_CORRUPT);
    }
    h5_reader_note_group(walk->reader, link.path, link.address);
    return 0;
}
