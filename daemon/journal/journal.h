/* The journal is the engine for files that a producer's own libhdf5 writes. It sees only bytes: the
 * writes between two commits are a transaction, which reaches the file whole or not at all.
 *
 * The file that the writer reads is three layers, each of which hides those below it:
 *
 *     transaction   the writes since the last commit, in memory or placed on the disk
 *     committed     blocks that are durable in FILE.journal, and kept in memory until a publish
 *     the file      what stock h5py reads
 *
 * The parts are these, and each uses only those below it:
 *
 *     journal       the order of a commit, and when to publish
 *     recovery      from a journal that was left behind to a plain file
 *     transaction   the upper layer
 *     committed     the two lower layers, and the publish that makes them one
 *     sidecar       FILE.journal: its header, its log of commits, and its spill area
 *     target        the HDF5 file: its name, its locks and its permissions
 *     mark, codec   the superblock's bytes, and the sidecar's
 *     pages         blocks in memory, and their hashes
 *
 * It is correct because a block that any committed state may need is overwritten only by a publish,
 * a publish can be repeated from the journal alone, and readers are turned away while one is under
 * way. The code cites the invariants of docs/durability.md by number. In short:
 *
 *     J1  Recovery gives the file of a commit no older than the last one acknowledged.
 *     J2  Large appends go straight to their place. All other bytes go through the journal.
 *     J3  A commit is published at once, or a second after the last publish if nobody is reading.
 *     J4  While a publish changes the file, the version in its superblock is 0x7f.
 *     J5  A journal is never applied to a file that something else has changed.
 *     J6  A new file is written beside its name, which it takes at its first commit.
 *     J7  A close leaves only the plain file.
 *
 * Any thread may use a journal, but only one at a time. Once a call has failed, every later one
 * fails too, and only journal_close is of use. */
#ifndef JOURNAL_JOURNAL_H
#define JOURNAL_JOURNAL_H

#include "daemon/journal/options.h"

struct journal;

/* Locks the file, and finishes any journal that it has. If it fails for a cause that h5py would
 * report as an errno, the error has that number. ERROR_BUSY means that another of our writers has
 * the file, so that a later try may succeed. */
int journal_open(const struct journal_options *options, struct journal **journal,
                 struct error *err);
/* Discards what is not committed, publishes what is, unlocks, and frees the journal whatever the
 * result. After a storage failure it changes nothing, and leaves the rest to a recovery. */
int journal_close(struct journal *journal, struct error *err);

uint64_t journal_length(const struct journal *journal);
/* Whether it has had no commit and began empty, so that the writer must create its contents. */
bool journal_is_new(const struct journal *journal);
/* Whether its first commit will take the place of another file. */
bool journal_replaces(const struct journal *journal);

/* The blocks that it holds in memory, and a new `pages` for its limits, to share memory by. */
size_t journal_page_count(const struct journal *journal);
void journal_limit_pages(struct journal *journal, uint64_t pages);

/* Bytes that were never written read as zeros, also past the end. */
int journal_read(struct journal *journal, void *bytes, size_t size, uint64_t offset,
                 struct error *err);
/* Large writes are not copied if `bytes` lies as far into a block of memory as `offset` does. */
int journal_write(struct journal *journal, const void *bytes, size_t size, uint64_t offset,
                  struct error *err);
int journal_set_length(struct journal *journal, uint64_t length, struct error *err);
/* Returns once the transaction is durable. It refuses a state without a superblock. With `last`,
 * the publish is left to journal_close, which must be the next call. */
int journal_commit(struct journal *journal, bool last, struct error *err);

/* J3: the seconds until journal_publish is due, or INFINITY. It may come amid a transaction. While
 * another process has the file open, it only puts itself off. */
double journal_publish_delay(const struct journal *journal);
int journal_publish(struct journal *journal, struct error *err);

#endif
