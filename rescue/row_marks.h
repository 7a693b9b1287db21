/* The attributes of a dataset that name its lost and inferred rows. In a file that was once a store
 * they count chunks instead. */
#ifndef RESCUE_ROW_MARKS_H
#define RESCUE_ROW_MARKS_H

#include "daemon/format/object.h"
#include "daemon/h5/marks.h"
#include "daemon/h5/reader.h"

#define MARK_INFERRED MARK_PREFIX "inferred"

struct row_marks;

/* `later_format` says that libhdf5 cannot decode the dataset's attributes, so that the reader's
 * lower part must. The path and the header must outlive the result, which is never freed. */
struct row_marks *row_marks_read(struct h5_reader *reader, const char *path,
                                 const struct object *header, bool later_format, bool was_store);
/* The rows that the file itself names as missing. */
const struct ranges *row_marks_missing(const struct row_marks *marks);

/* Sets the rows that are to be named too. It keeps copies. */
void row_marks_plan(struct row_marks *marks, const struct ranges *lost,
                    const struct ranges *inferred);
/* Names them in the draft. Call it twice: before libhdf5 opens the draft, with no reader, which
 * writes those of a later format, and then with a reader that is open to edit, for the others. */
int row_marks_write(const struct row_marks *marks, struct draft *draft, struct h5_reader *reader,
                    json_t *report, struct error *err);

#endif
