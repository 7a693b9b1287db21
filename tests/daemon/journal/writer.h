/* A seeded workload: a program that opens a file through the journal several times, on a disk with
 * one kind of trouble each time. */
#ifndef TEST_JOURNAL_WRITER_H
#define TEST_JOURNAL_WRITER_H

#include <stdint.h>

/* Judges the crashes at one in `every` of the calls that change the disk. */
void writer_run(uint64_t seed, unsigned every);

#endif
