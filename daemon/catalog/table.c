#include "daemon/catalog/table.h"

#include <assert.h>
#include <stdbool.h>

/* Small, since thousands of datasets may each use a few entries of one page. */
enum {
    PAGE_ENTRIES = 32
};

struct table_page {
    uint64_t number;
    char *entries;
};

static bool is_present(const char *entry)
{
    uint64_t first;
    memcpy(&first, entry, sizeof first);
    return first != 0;
}

/* The position of the first page at or after `number`. */
static size_t seek(const struct table *table, uint64_t number)
{
    const struct table_page *pages = table->pages.items;
    size_t low = 0;
    size_t high = table->pages.count;
    if (number < high && pages[number].number == number)
        return number; /* no gaps so far: the usual case */
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (pages[middle].number < number)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool has_page(const struct table *table, size_t at, uint64_t number)
{
    return at < table->pages.count && table->pages.items[at].number == number;
}

static char *entry_at(const struct table *table, size_t at, uint64_t index)
{
    return table->pages.items[at].entries + index % PAGE_ENTRIES * table->entry_size;
}

void *table_get(const struct table *table, uint64_t index)
{
    size_t at = seek(table, index / PAGE_ENTRIES);
    if (!has_page(table, at, index / PAGE_ENTRIES))
        return NULL;
    char *entry = entry_at(table, at, index);
    return is_present(entry) ? entry : NULL;
}

void table_set(struct table *table, uint64_t index, const void *entry)
{
    assert(is_present(entry));
    uint64_t number = index / PAGE_ENTRIES;
    size_t at = seek(table, number);
    if (!has_page(table, at, number))
        vec_insert(&table->pages, at,
                   (struct table_page){number, memory_zeroed(PAGE_ENTRIES * table->entry_size)});
    memcpy(entry_at(table, at, index), entry, table->entry_size);
}

void table_remove(struct table *table, uint64_t index)
{
    size_t at = seek(table, index / PAGE_ENTRIES);
    if (!has_page(table, at, index / PAGE_ENTRIES))
        return;
    memset(entry_at(table, at, index), 0, table->entry_size);
    for (uint64_t i = 0; i < PAGE_ENTRIES; i++)
        if (is_present(entry_at(table, at, index + i)))
            return;
    free(table->pages.items[at].entries);
    vec_erase(&table->pages, at, 1);
}

void *table_next(const struct table *table, uint64_t *index)
{
    for (size_t at = seek(table, *index / PAGE_ENTRIES); at < table->pages.count; at++) {
        uint64_t first = table->pages.items[at].number * PAGE_ENTRIES;
        for (*index = MAX(*index, first); *index < first + PAGE_ENTRIES; ++*index)
            if (is_present(entry_at(table, at, *index)))
                return entry_at(table, at, *index);
    }
    return NULL;
}

void table_free(struct table *table)
{
    vec_foreach (page, &table->pages)
        free(page->entries);
    vec_free(&table->pages);
}
