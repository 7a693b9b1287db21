/* FILE.owner, the record of who has a file: see "One owner" in docs/service.md for its form.
 *
 * It is a JSON object. While its owner has it, it holds a *lease*, which ownership.h renews. */
#ifndef BASE_OWNER_RECORD_H
#define BASE_OWNER_RECORD_H

#include "base/short_text.h"
#include "base/text.h"

#define OWNER_SUFFIX ".owner"

struct lease {
    uint64_t id;     /* random, for each time that a file is taken */
    uint64_t beat;   /* rises while the owner lives */
    uint64_t device; /* of the record, on the owner's machine */
    double seconds;  /* for which one look at the record lets its owner write */
    bool local;      /* the owner has the file on a local disk */
    bool settled;    /* every earlier owner's time has run out */
    bool displaced;  /* but one of them may be alive, with a change under way */
};

/* What was found under the record's name. */
struct owner_record {
    int error;          /* an errno, which is EEXIST if some other file has the name */
    struct buffer text; /* with a NUL after it */
    json_t *json;       /* NULL if it is half written, or spoiled by a power cut */
    bool has_lease;
    struct lease lease;
};

/* `path` is the record's own. With `afresh`, the page cache is not believed. */
struct owner_record owner_record_read(const char *path, bool afresh);
void owner_record_clear(struct owner_record *record);
/* Whether it has that lease, which shows even while the record is being written. */
bool owner_record_has(const struct owner_record *record, uint64_t lease_id);
bool owner_record_is_of_this_host(const struct owner_record *record);
bool owner_record_is_of_this_boot(const struct owner_record *record);
/* A sentence on the owner, or NULL. The caller frees it. */
char *owner_record_describe(const struct owner_record *record);

/* What a record says of this process. `addresses` are separated by spaces. */
json_t *owner_facts(const char *addresses, bool lent);
/* Writes over whatever the file holds. `lease` may be NULL. Returns a negative errno. */
int owner_record_write(int fd, const struct lease *lease, const json_t *facts);

#endif
