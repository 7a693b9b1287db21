/* Reads a manifest line by line, and tells a torn tail from damage. */
#ifndef STORE_SCAN_H
#define STORE_SCAN_H

#include "base/file.h"

#define FORMAT_VERSION 2
/* Follows the last line while a daemon writes, so that a small line need not lengthen the file. */
#define PADDING ' '

struct manifest_lines {
    uint64_t store_id;
    int version;
    uint64_t next;      /* the sequence number of the next line */
    uint64_t size;      /* of the sound lines */
    uint64_t torn_size; /* of the bad bytes after them */
    uint64_t padding;   /* the bytes of PADDING after them, if nothing else follows */
};

typedef int line_visitor(void *context, uint64_t commit, const json_t *operations,
                         struct error *err);

/* Gives `visit`, unless NULL, each line of the first `file->opened.size` bytes. By then `lines`
 * includes that line. It stops at bad bytes that may be a torn tail, and fails at any others. */
int scan_manifest(struct file *file, struct manifest_lines *lines, line_visitor *visit,
                  void *context, struct error *err);

#endif
