/* Numbers as text that is returned by value, so that nothing is allocated. */
#ifndef BASE_SHORT_TEXT_H
#define BASE_SHORT_TEXT_H

#include <stdbool.h>
#include <stdint.h>

/* For use within one expression. */
struct short_text {
    char text[24];
};

/* "7.81 GiB" */
struct short_text text_size(uint64_t bytes);
/* Sixteen hex digits. */
struct short_text text_hex(uint64_t value);
/* False if `text` is NULL or not sixteen hex digits. */
bool text_parse_hex(const char *text, uint64_t *value);

#endif
