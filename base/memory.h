/* Allocation and growable arrays. Running out of memory aborts, which a store survives as it
 * does any kill. */
#ifndef BASE_MEMORY_H
#define BASE_MEMORY_H

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h> /* MIN and MAX */

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define KIB UINT64_C(1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)

/* The unit of file space and of direct I/O. */
#define BLOCK UINT64_C(4096)

static inline uint64_t divide_up(uint64_t value, uint64_t divisor)
{
    return value / divisor + (value % divisor != 0);
}

static inline uint64_t block_floor(uint64_t value)
{
    return value / BLOCK * BLOCK;
}

static inline uint64_t block_ceil(uint64_t value)
{
    return divide_up(value, BLOCK) * BLOCK;
}

/* Says so, naming any limit on the process, and aborts. */
_Noreturn void memory_exhausted(void);

/* None of these returns NULL. Release with free(). */
__attribute__((returns_nonnull)) void *memory_zeroed(size_t size);
__attribute__((returns_nonnull)) void *memory_resize(void *old, size_t size);
__attribute__((returns_nonnull)) void *memory_copy(const void *bytes, size_t size);
__attribute__((returns_nonnull)) char *memory_string(const char *text);
/* Aligned and rounded up to whole blocks, and not cleared. */
__attribute__((returns_nonnull)) void *memory_blocks(size_t size);

/* The same, in huge pages if the system has them. Direct I/O then has few segments to a request. */
__attribute__((returns_nonnull)) void *memory_huge_pages(size_t size);

/* A growable array, empty when zeroed. */
#define VEC(type)                                                                                  \
    struct {                                                                                       \
        type *items; /* NOLINT(bugprone-macro-parentheses): a type takes none */                   \
        size_t count, capacity;                                                                    \
    }

__attribute__((returns_nonnull)) void *vec_grow(void *items, size_t *capacity, size_t needed,
                                                size_t item_size);

#define vec_reserve(vec, more)                                                                     \
    ((vec)->items = vec_grow((vec)->items, &(vec)->capacity, (vec)->count + (more),                \
                             sizeof(__typeof__(*(vec)->items))))
#define vec_push(vec, ...) (vec_reserve(vec, 1), (vec)->items[(vec)->count++] = (__VA_ARGS__))
#define vec_insert(vec, at, ...)                                                                   \
    (vec_reserve(vec, 1),                                                                          \
     memmove((vec)->items + (at) + 1, (vec)->items + (at),                                         \
             ((vec)->count++ - (at)) * sizeof(__typeof__(*(vec)->items))),                         \
     (vec)->items[at] = (__VA_ARGS__))
#define vec_erase(vec, at, n)                                                                      \
    (memmove((vec)->items + (at), (vec)->items + (at) + (n),                                       \
             ((vec)->count - (at) - (n)) * sizeof(__typeof__(*(vec)->items))),                     \
     (vec)->count -= (n))
#define vec_free(vec) (free((vec)->items), (vec)->items = NULL, (vec)->count = (vec)->capacity = 0)
#define vec_foreach(item, vec)                                                                     \
    for (__typeof__(*(vec)->items) *(item) = (vec)->items;                                         \
         (item) != NULL && (item) < (vec)->items + (vec)->count; (item)++)

/* Growable bytes, empty when zeroed. The vec_ macros work on it. */
struct buffer {
    char *items;
    size_t count, capacity;
};

void buffer_add(struct buffer *buffer, const void *bytes, size_t size);
/* Leaves a NUL after the text, which `count` does not include. */
__attribute__((format(printf, 2, 3))) void buffer_printf(struct buffer *buffer, const char *format,
                                                         ...);

#endif
