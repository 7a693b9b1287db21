/* Compares the fingerprints of two runs. */
#ifndef API_FINGERPRINT_H
#define API_FINGERPRINT_H

#include "base/error.h"

/* Both are JSON text. Fails, naming the keys that differ, unless they are the same value. */
int fingerprint_check(const char *stored, const char *given, struct error *err);

#endif
