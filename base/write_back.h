/* Waits for a file's pages to become clean, without hiding an error from its next sync (I6).
 *
 * The kernel reports a write-back error once for each open file, to whoever asks first. A writer
 * that waits for its pages may thus take the report that a sync on another thread should have had.
 * So the error is kept here, for that descriptor alone. Any thread may call these. */
#ifndef BASE_WRITE_BACK_H
#define BASE_WRITE_BACK_H

#include <stdbool.h>
#include <stdint.h>

/* os_write_back, whose failure is remembered. */
int write_back(int fd, uint64_t offset, uint64_t size);
/* Ask this after each sync. It first lets the waits that are under way end. */
bool write_back_has_failed(int fd);
/* Call this before the descriptor is closed. */
void write_back_forget(int fd);

#endif
