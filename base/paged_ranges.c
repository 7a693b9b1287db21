#include "base/paged_ranges.h"

enum {
    MOST_RUNS = 256
};

/* No page is empty, and the runs of all pages together are a set: none touches another. */
struct ranges_page {
    uint64_t end; /* of its last run, so that a search stays within the list of pages */
    struct ranges runs;
};

/* The position of the first page that ends after `value`, or the count if there is none. */
static size_t seek(const struct paged_ranges *set, uint64_t value)
{
    size_t low = 0;
    size_t high = set->pages.count;
    if (high == 0 || set->pages.items[high - 1].end <= value)
        return high;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (set->pages.items[middle].end <= value)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static struct ranges_page page_of(struct range *runs, size_t count)
{
    return (struct ranges_page){runs[count - 1].stop,
                                ranges_copy(&(struct ranges){runs, count, count})};
}

/* After a change of a page that has left it some runs: splits it, or gives back its spare room. */
static void tidy(struct paged_ranges *set, size_t at)
{
    struct ranges runs = set->pages.items[at].runs;
    set->pages.items[at].end = ranges_end(&runs);
    if (runs.count <= MOST_RUNS && runs.count >= runs.capacity / 4)
        return;
    size_t kept = runs.count <= MOST_RUNS ? runs.count : runs.count / 2;
    set->pages.items[at] = page_of(runs.items, kept);
    if (kept < runs.count)
        vec_insert(&set->pages, at + 1, page_of(runs.items + kept, runs.count - kept));
    vec_free(&runs);
}

void paged_ranges_add(struct paged_ranges *set, struct range range)
{
    if (range.start >= range.stop)
        return;
    if (set->pages.count == 0) {
        vec_push(&set->pages, page_of(&range, 1));
        return;
    }
    struct ranges_page *last = &set->pages.items[set->pages.count - 1];
    if (range.start == last->end) { /* as when chunks come in order */
        last->end = last->runs.items[last->runs.count - 1].stop = range.stop;
        return;
    }
    size_t at = range.start == 0 ? 0 : MIN(seek(set, range.start - 1), set->pages.count - 1);
    struct ranges_page *pages = set->pages.items;
    ranges_add(&pages[at].runs, range);
    /* The range may reach into later pages, which then join this one. */
    size_t next = at + 1;
    for (; next < set->pages.count && pages[next - 1].end <= range.stop &&
           pages[next].runs.items[0].start <= range.stop;
         next++) {
        ranges_add_all(&pages[at].runs, &pages[next].runs);
        vec_free(&pages[next].runs);
    }
    if (next > at + 1)
        vec_erase(&set->pages, at + 1, next - at - 1);
    tidy(set, at);
}

void paged_ranges_remove(struct paged_ranges *set, struct range range)
{
    if (range.start >= range.stop)
        return;
    size_t first = seek(set, range.start);
    struct ranges_page *pages = set->pages.items;
    size_t kept = first;
    size_t next = first;
    for (; next < set->pages.count && pages[next].runs.items[0].start < range.stop; next++) {
        ranges_remove(&pages[next].runs, range);
        if (pages[next].runs.count > 0)
            pages[kept++] = pages[next];
        else
            vec_free(&pages[next].runs);
    }
    if (next > kept)
        vec_erase(&set->pages, kept, next - kept);
    while (kept-- > first) /* from the back, since a split moves the later pages */
        tidy(set, kept);
}

void paged_ranges_add_all(struct paged_ranges *set, const struct ranges *other)
{
    vec_foreach (range, other)
        paged_ranges_add(set, *range);
}

/* From the back, where a page that becomes empty has the fewest to move up. */
void paged_ranges_remove_all(struct paged_ranges *set, const struct ranges *other)
{
    for (size_t i = other->count; i-- > 0;)
        paged_ranges_remove(set, other->items[i]);
}

struct paged_ranges paged_ranges_clone(const struct paged_ranges *set)
{
    struct paged_ranges clone = {0};
    vec_foreach (page, &set->pages)
        vec_push(&clone.pages, page_of(page->runs.items, page->runs.count));
    return clone;
}

void paged_ranges_free(struct paged_ranges *set)
{
    vec_foreach (page, &set->pages)
        vec_free(&page->runs);
    vec_free(&set->pages);
}

struct range paged_ranges_next(const struct paged_ranges *set, uint64_t value)
{
    size_t at = seek(set, value);
    if (at == set->pages.count)
        return (struct range){UINT64_MAX, UINT64_MAX};
    const struct ranges *runs = &set->pages.items[at].runs;
    return runs->items[ranges_seek(runs, value)];
}

bool paged_ranges_contain(const struct paged_ranges *set, uint64_t value)
{
    struct range run = paged_ranges_next(set, value);
    return run.start <= value && value < run.stop;
}

bool paged_ranges_cover(const struct paged_ranges *set, struct range range)
{
    struct range run = paged_ranges_next(set, range.start);
    return range.start >= range.stop || (run.start <= range.start && run.stop >= range.stop);
}

bool paged_ranges_touch(const struct paged_ranges *set, struct range range)
{
    return range.start < range.stop && paged_ranges_next(set, range.start).start < range.stop;
}

uint64_t paged_ranges_size(const struct paged_ranges *set)
{
    uint64_t size = 0;
    vec_foreach (page, &set->pages)
        size += ranges_size(&page->runs);
    return size;
}

uint64_t paged_ranges_end(const struct paged_ranges *set)
{
    return set->pages.count > 0 ? set->pages.items[set->pages.count - 1].end : 0;
}

struct ranges paged_ranges_copy(const struct paged_ranges *set)
{
    return paged_ranges_within(set, (struct range){0, UINT64_MAX});
}

struct ranges paged_ranges_within(const struct paged_ranges *set, struct range within)
{
    struct ranges part = {0};
    if (within.start >= within.stop)
        return part;
    for (size_t at = seek(set, within.start); at < set->pages.count; at++) {
        const struct ranges *runs = &set->pages.items[at].runs;
        for (size_t i = ranges_seek(runs, within.start); i < runs->count; i++) {
            if (runs->items[i].start >= within.stop)
                return part;
            vec_push(&part, range_overlap(runs->items[i], within));
        }
    }
    return part;
}

struct ranges paged_ranges_gaps(const struct paged_ranges *set, struct range within)
{
    struct ranges part = paged_ranges_within(set, within);
    struct ranges gaps = ranges_gaps(&part, within);
    vec_free(&part);
    return gaps;
}

json_t *paged_ranges_to_json(const struct paged_ranges *set)
{
    struct ranges copy = paged_ranges_copy(set);
    json_t *json = ranges_to_json(&copy);
    vec_free(&copy);
    return json;
}

void ranges_remove_paged(struct ranges *set, const struct paged_ranges *other)
{
    struct ranges copy = paged_ranges_copy(other);
    ranges_remove_all(set, &copy);
    vec_free(&copy);
}
