/* XXH3, 64 bits, through the library's run-time CPU dispatch where it has one. */
#ifndef PROTO_HASH_H
#define PROTO_HASH_H

#include "config.h"

#include <xxhash.h>
#if defined(HAVE_XXH_X86DISPATCH_H) && defined(HAVE_XXH3_64BITS_DISPATCH)
#include <xxh_x86dispatch.h> /* redirects XXH3_64bits and XXH3_64bits_update */
#endif

#endif
