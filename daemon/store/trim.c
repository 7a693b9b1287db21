#include "daemon/store/trim.h"

bool trim_move_header(struct committer *committer, struct publisher *publisher)
{
    if (publisher_report(publisher)->state != PUBLISHER_IDLE)
        return false;
    struct room *room = committer_resources(committer)->room;
    const struct catalog *catalog = committer_catalog(committer);
    struct range blocks = publisher_report(publisher)->live.blocks;
    room_give_up_spare(room);
    room_reclaim(room);
    struct ranges used = catalog_used_space(catalog);
    uint64_t data_end = MAX(ranges_end(&used), catalog->foreign_end);
    vec_free(&used);
    uint64_t size = range_size(blocks) + 64 * KIB;
    bool moves = blocks.start > data_end + size && room_lies_below(room, size, blocks.start);
    if (moves)
        publisher_repeat(publisher);
    return moves;
}

int trim_cut(struct committer *committer, uint64_t *freed, struct error *err)
{
    const struct resources *resources = committer_resources(committer);
    if (committer_check_files(committer, err) != 0 || room_trim(resources->room, freed, err) != 0)
        return failure_set(resources->failure, err);
    return 0;
}
