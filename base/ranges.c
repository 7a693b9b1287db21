#include "base/ranges.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>

/* Up to this many ranges are applied one by one; more are merged in one pass. */
enum {
    FEW = 8
};

static int compare_starts(const void *left, const void *right)
{
    const struct range *a = left, *b = right;
    return (a->start > b->start) - (a->start < b->start);
}

void ranges_sort(struct range *items, size_t count)
{
    if (count > 0)
        qsort(items, count, sizeof *items, compare_starts);
}

void ranges_gather(struct ranges *list, struct range range)
{
    if (range.start >= range.stop)
        return;
    if (list->count > 0 && list->items[list->count - 1].stop == range.start)
        list->items[list->count - 1].stop = range.stop;
    else
        vec_push(list, range);
}

void ranges_merge(struct ranges *list)
{
    size_t sorted = 1;
    while (sorted < list->count && list->items[sorted - 1].start <= list->items[sorted].start)
        sorted++;
    if (sorted < list->count)
        ranges_sort(list->items, list->count);
    size_t kept = 0;
    vec_foreach (range, list) {
        if (kept > 0 && range->start <= list->items[kept - 1].stop)
            list->items[kept - 1].stop = MAX(list->items[kept - 1].stop, range->stop);
        else
            list->items[kept++] = *range;
    }
    list->count = kept;
}

size_t ranges_seek(const struct ranges *set, uint64_t value)
{
    size_t low = 0;
    size_t high = set->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (set->items[middle].stop <= value)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void ranges_add(struct ranges *set, struct range range)
{
    if (range.start >= range.stop)
        return;
    if (set->count > 0 && range.start >= set->items[set->count - 1].start) { /* the usual case */
        struct range *last = &set->items[set->count - 1];
        if (range.start <= last->stop)
            last->stop = MAX(last->stop, range.stop);
        else
            vec_push(set, range);
        return;
    }
    size_t first = range.start == 0 ? 0 : ranges_seek(set, range.start - 1);
    size_t end = first;
    for (; end < set->count && set->items[end].start <= range.stop; end++) {
        range.start = MIN(range.start, set->items[end].start);
        range.stop = MAX(range.stop, set->items[end].stop);
    }
    if (end == first) {
        vec_insert(set, first, range);
        return;
    }
    set->items[first] = range;
    if (end > first + 1)
        vec_erase(set, first + 1, end - first - 1);
}

void ranges_remove(struct ranges *set, struct range range)
{
    size_t first = ranges_seek(set, range.start);
    if (range.start >= range.stop || first == set->count)
        return;
    struct range head = set->items[first];
    if (head.start < range.start) {
        set->items[first++].stop = range.start;
        if (head.stop > range.stop)
            vec_insert(set, first, (struct range){range.stop, head.stop});
    }
    size_t end = ranges_seek(set, range.stop);
    if (end < set->count)
        set->items[end].start = MAX(set->items[end].start, range.stop);
    if (end > first)
        vec_erase(set, first, end - first);
}

void ranges_add_all(struct ranges *set, const struct ranges *other)
{
    if (other->count <= FEW || other->items[0].start >= ranges_end(set)) {
        vec_foreach (range, other)
            ranges_add(set, *range);
        return;
    }
    struct ranges merged = {0};
    for (size_t a = 0, b = 0; a < set->count || b < other->count;) {
        bool from_set =
            b == other->count || (a < set->count && set->items[a].start < other->items[b].start);
        ranges_add(&merged, from_set ? set->items[a++] : other->items[b++]);
    }
    vec_free(set);
    *set = merged;
}

void ranges_remove_all(struct ranges *set, const struct ranges *other)
{
    if (other->count <= FEW) {
        vec_foreach (range, other)
            ranges_remove(set, *range);
        return;
    }
    struct ranges outside = ranges_gaps(other, (struct range){0, UINT64_MAX});
    struct ranges rest = ranges_intersect(set, &outside);
    vec_free(&outside);
    vec_free(set);
    *set = rest;
}

bool ranges_contain(const struct ranges *set, uint64_t value)
{
    size_t at = ranges_seek(set, value);
    return at < set->count && set->items[at].start <= value;
}

bool ranges_cover(const struct ranges *set, struct range range)
{
    size_t at = ranges_seek(set, range.start);
    return range.start >= range.stop || (at < set->count && set->items[at].start <= range.start &&
                                         set->items[at].stop >= range.stop);
}

bool ranges_touch(const struct ranges *set, struct range range)
{
    size_t at = ranges_seek(set, range.start);
    return range.start < range.stop && at < set->count && set->items[at].start < range.stop;
}

uint64_t ranges_size(const struct ranges *set)
{
    uint64_t size = 0;
    vec_foreach (range, set)
        size += range_size(*range);
    return size;
}

uint64_t ranges_end(const struct ranges *set)
{
    return set->count > 0 ? set->items[set->count - 1].stop : 0;
}

struct ranges ranges_copy(const struct ranges *set)
{
    return (struct ranges){memory_copy(set->items, set->count * sizeof *set->items), set->count,
                           set->count};
}

struct ranges ranges_without(const struct ranges *set, const struct ranges *other)
{
    struct ranges rest = ranges_copy(set);
    ranges_remove_all(&rest, other);
    return rest;
}

struct ranges ranges_gaps(const struct ranges *set, struct range within)
{
    struct ranges gaps = {0};
    for (size_t at = ranges_seek(set, within.start);
         at < set->count && set->items[at].start < within.stop; at++) {
        ranges_add(&gaps, (struct range){within.start, set->items[at].start});
        within.start = set->items[at].stop;
    }
    ranges_add(&gaps, within);
    return gaps;
}

struct ranges ranges_intersect(const struct ranges *a, const struct ranges *b)
{
    struct ranges both = {0};
    if (a->count == 0 || b->count == 0)
        return both;
    for (size_t i = ranges_seek(a, b->items[0].start), j = ranges_seek(b, a->items[0].start);
         i < a->count && j < b->count;) {
        struct range x = a->items[i];
        struct range y = b->items[j];
        ranges_add(&both, range_overlap(x, y));
        if (x.stop < y.stop)
            i++;
        else
            j++;
    }
    return both;
}

json_t *ranges_to_json(const struct ranges *set)
{
    json_t *json = json_array();
    vec_foreach (range, set)
        json_array_append_new(
            json, json_pack("[II]", (json_int_t)range->start, (json_int_t)range->stop - 1));
    return json;
}

void ranges_write_json(const struct ranges *set, struct buffer *text)
{
    buffer_add(text, "[", 1);
    vec_foreach (range, set) {
        char pair[48];
        int size = snprintf(pair, sizeof pair, "%s[%" PRIu64 ",%" PRIu64 "]",
                            range > set->items ? "," : "", range->start, range->stop - 1);
        buffer_add(text, pair, (size_t)size);
    }
    buffer_add(text, "]", 1);
}

bool ranges_from_json(const json_t *json, struct ranges *set)
{
    struct ranges given = {0};
    bool valid = json_is_array(json);
    for (size_t i = 0; valid && i < json_array_size(json); i++) {
        json_int_t first = 0;
        json_int_t last = 0;
        valid = json_unpack(json_array_get(json, i), "[II!]", &first, &last) == 0 && first >= 0 &&
                last >= first;
        if (valid)
            ranges_gather(&given, (struct range){(uint64_t)first, (uint64_t)last + 1});
    }
    ranges_merge(&given);
    ranges_add_all(set, &given);
    vec_free(&given);
    return valid;
}

struct ranges_text ranges_text(const struct ranges *set)
{
    const size_t most = 12;
    struct buffer text = {0};
    buffer_printf(&text, "%s", set->count == 0 ? "none" : "");
    for (size_t i = 0; i < MIN(set->count, most); i++) {
        buffer_printf(&text, "%s%" PRIu64, i > 0 ? ", " : "", set->items[i].start);
        if (range_size(set->items[i]) > 1)
            buffer_printf(&text, "-%" PRIu64, set->items[i].stop - 1);
    }
    if (set->count > most)
        buffer_printf(&text, " and more, %" PRIu64 " in all", ranges_size(set));
    struct ranges_text result;
    assert(text.count < sizeof result.text);
    memcpy(result.text, text.items, text.count + 1);
    vec_free(&text);
    return result;
}
