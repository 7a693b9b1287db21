#include "base/memory.h"

#include "base/os/os.h"
#include "base/short_text.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/resource.h>

/* It allocates nothing. */
void memory_exhausted(void)
{
    struct rlimit space = {RLIM_INFINITY, RLIM_INFINITY};
    struct rlimit data = space;
    (void)getrlimit(RLIMIT_AS, &space);
    (void)getrlimit(RLIMIT_DATA, &data);
    rlim_t limit = MIN(space.rlim_cur, data.rlim_cur);
    if (limit == RLIM_INFINITY)
        (void)fputs("h5writerd: out of memory\n", stderr);
    else
        (void)fprintf(stderr,
                      "h5writerd: out of memory under a limit of %s. Raise ulimit -%c, or give the "
                      "daemon a lower --memory\n",
                      text_size(limit).text, limit == space.rlim_cur ? 'v' : 'd');
    abort();
}

static void *checked(void *memory)
{
    if (memory == NULL)
        memory_exhausted();
    return memory;
}

void *memory_zeroed(size_t size)
{
    return checked(calloc(1, MAX(size, 1)));
}

void *memory_resize(void *old, size_t size)
{
    return checked(realloc(old, MAX(size, 1)));
}

void *memory_copy(const void *bytes, size_t size)
{
    void *copy = memory_resize(NULL, size);
    return size > 0 ? memcpy(copy, bytes, size) : copy;
}

char *memory_string(const char *text)
{
    return checked(strdup(text));
}

void *memory_blocks(size_t size)
{
    return checked(aligned_alloc(BLOCK, block_ceil(MAX(size, 1))));
}

void *memory_huge_pages(size_t size)
{
    const size_t page = 2 * MIB;
    size = divide_up(size, page) * page;
    void *memory = checked(aligned_alloc(page, size));
    os_prefer_huge_pages(memory, size);
    return memory;
}

void *vec_grow(void *items, size_t *capacity, size_t needed, size_t item_size)
{
    if (items != NULL && needed <= *capacity)
        return items;
    *capacity = MAX(needed, MAX(*capacity + *capacity / 2, 4));
    return checked(*capacity <= SIZE_MAX / item_size ? realloc(items, *capacity * item_size)
                                                     : NULL);
}

void buffer_add(struct buffer *buffer, const void *bytes, size_t size)
{
    vec_reserve(buffer, size + 1);
    if (size > 0)
        memcpy(buffer->items + buffer->count, bytes, size);
    buffer->count += size;
    buffer->items[buffer->count] = '\0';
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = NULL;
    int length = vasprintf(&text, format, args);
    va_end(args);
    if (length < 0)
        memory_exhausted();
    buffer_add(buffer, text, strlen(text));
    free(text);
}
