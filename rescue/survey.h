/* Finds what is wrong with an HDF5 file that is not a store, and works out the bytes that mend it.
 * Our own parsers read the superblock, object headers and chunk indexes. libhdf5, in a child
 * process, lists the groups and writes attributes. The file itself is only read. */
#ifndef RESCUE_SURVEY_H
#define RESCUE_SURVEY_H

#include "daemon/format/superblock.h"
#include "daemon/h5/edit.h"
#include "daemon/h5/marks.h"
#include "rescue/patient.h"
#include "rescue/rescue.h"

#define MARK_INFERRED MARK_PREFIX "inferred"

/* What other options would bring. */
struct advice {
    bool can_guess;     /* --guess would find more rows */
    bool guess_fits;    /* and what it would find looks like the work of an appending writer */
    bool can_read_more; /* --read-all would check more rows */
};

struct plan {
    json_t *report;
    struct patches patches;
    uint64_t old_length, new_length;
    struct advice advice;
};

/* Damage, also such as crashes libhdf5, is no failure but part of the report. */
int survey_file(int fd, const struct rescue_options *options, struct plan *plan, struct error *err);
void plan_free(struct plan *plan);

/* The rest is shared by the steps of a survey, which run in the child. */

/* A link, and the address of its object's header. */
struct entry {
    char *path;
    uint64_t address;
};

struct survey {
    const struct rescue_options *options;
    struct child *parent;
    json_t *report;
    struct draft *draft;
    struct superblock superblock;
    struct h5_reader *reader;
    bool was_store; /* a store whose manifest is gone */
    struct advice advice;
    struct examination examination;
    VEC(struct patient *) patients;
    VEC(struct entry) dangling;  /* links to headers that were never written */
    struct ranges headers;       /* the space of the objects' headers */
    struct ranges data;          /* and of their array data */
    struct ranges read_past_end; /* by libhdf5, past the end that the superblock gives */
    bool data_overwritten;       /* by libhdf5, in the draft */
};

/* Reports on the superblock, and settles it in the draft. False if there is no way past it. */
bool survey_superblock(struct survey *survey);
void survey_report_flag(struct survey *survey);
/* Finds every object, and examines the datasets. */
void survey_objects(struct survey *survey);
/* Maps the data, drops tiles that hold none, marks wiped rows, and guesses if it is asked to. */
void survey_space(struct survey *survey);
/* A new set of the space that data, headers, indexes and heaps are then known to take. */
struct ranges survey_known_space(const struct survey *survey);
/* Decides and reports which rows are lost, and mends indexes and shapes in the draft. */
void survey_rows(struct survey *survey);
/* Reports on the flaws of the superblock that need not be problems. */
void survey_ending(struct survey *survey);
/* Reads the rows that a dataset's attributes name as missing. */
void survey_read_marks(const struct survey *survey, struct patient *patient);
/* Names the lost and inferred rows of the datasets with `later_attrs`, for which the overlay must
 * be closed, or of the others, for which it must be open. */
int survey_write_marks(struct survey *survey, bool later_attrs, struct error *err);

#endif
