/* What doctor and repair say. A report is the JSON object that --json prints:
 *
 *   problems        what is wrong, a sentence each
 *   beyond_repair   those of them that repair cannot mend
 *   fixes           what repair does about the others
 *   notes           what else is worth knowing
 *   lost_rows       by dataset, as inclusive ranges; so are the next three
 *   unwritten_rows  never written, in a dataset with nothing wrong
 *   inferred_rows   placed by --guess or --like
 *   unchecked_rows  present, but not read
 *   datasets        by path: {"rows", "intact"}, where only rows that were read are intact
 *   unflushed_bytes how much was written after the last flush, and belongs to no dataset
 *   scan_bytes      how much the scan for surviving structures reads, or 0 if none is needed
 *   next            the command to run next, or null */
#ifndef RESCUE_REPORT_H
#define RESCUE_REPORT_H

#include "base/ranges.h"
#include "rescue/rescue.h"

json_t *report_new(void);

/* Adds a sentence to the list `key`. */
void report_add(json_t *report, const char *key, const char *format, ...) PRINTF_LIKE(3, 4);
/* Adds it to both "problems" and "beyond_repair". */
void report_hopeless(json_t *report, const char *format, ...) PRINTF_LIKE(2, 3);
/* Puts the sentences of an earlier step before those of the report. */
void report_put_first(json_t *report, json_t *earlier);
/* Sets a dataset's entry of the object `key`, unless `rows` is empty. */
void report_rows(json_t *report, const char *key, const char *dataset, const struct ranges *rows);
void report_dataset(json_t *report, const char *dataset, uint64_t rows, uint64_t intact);
/* Makes "h5writerctl COMMAND FILE" the next step. */
void report_next(json_t *report, const char *command, const char *path);
/* Makes it the repair that sees what a doctor with these options saw. */
void report_next_repair(json_t *report, const char *path, const struct rescue_options *options);
/* Says that --read-all reads more, and makes that the next step unless there is one. */
void report_advise_reading(json_t *report, const char *path);
/* Says that the file cannot be examined while `writer` has it open. */
void report_writer(json_t *report, const char *path, const char *writer);

static inline const char *report_plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

size_t report_count(const json_t *report, const char *key);
uint64_t report_unflushed_bytes(const json_t *report);

#endif
