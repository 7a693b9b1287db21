/* One line of the manifest: a JSON object whose last key, "sum", is the hash of the bytes before.
 */
#ifndef STORE_LINE_H
#define STORE_LINE_H

#include "base/hash.h"
#include "base/text.h"

#define LINE_OPENING "{\"seq\":"
#define LINE_SUM_KEY ",\"sum\":\""
/* The key, sixteen digits, a quote, a brace and a newline. */
#define LINE_ENDING_SIZE (sizeof LINE_SUM_KEY - 1 + 16 + 3)

static inline void line_ending(const char *start, size_t size, char ending[LINE_ENDING_SIZE + 1])
{
    stpcpy(stpcpy(stpcpy(ending, LINE_SUM_KEY), text_hex(XXH3_64bits(start, size)).text), "\"}\n");
}

/* Ends the unclosed object in `line`. */
static inline void line_seal(struct buffer *line)
{
    char ending[LINE_ENDING_SIZE + 1];
    line_ending(line->items, line->count, ending);
    buffer_add(line, ending, LINE_ENDING_SIZE);
}

static inline bool line_is_sound(const char *line, size_t size)
{
    if (size <= LINE_ENDING_SIZE)
        return false;
    char ending[LINE_ENDING_SIZE + 1];
    line_ending(line, size - LINE_ENDING_SIZE, ending);
    return memcmp(line + size - LINE_ENDING_SIZE, ending, LINE_ENDING_SIZE) == 0;
}

#endif
