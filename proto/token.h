/* The shared secret of TCP and TLS connections: see "Greeting" in docs/protocol.md. No message
 * from here quotes a token. */
#ifndef PROTO_TOKEN_H
#define PROTO_TOKEN_H

#include "base/error.h"

#include <stdbool.h>

#define TOKEN_LIMIT 4096

/* Reads the token from `file`, or if that is NULL from $H5WRITERD_TOKEN. Without either, `*token`
 * is NULL. Whitespace around it and a byte order mark are ignored. Release it with token_free. */
int token_load(const char *file, char **token, struct error *err);
/* The same for a token that is at hand. */
int token_parse(const char *text, char **token, struct error *err);
void token_free(char *token);

/* 32 bytes as hex: a nonce, a challenge or a proof. */
struct token_hex {
    char text[65];
};

struct token_hex token_nonce(void);
/* False if `text` is NULL or not 64 hex digits. */
bool token_parse_hex(const char *text, struct token_hex *hex);

/* `side` is "client" or "daemon". token_verify takes constant time, and is false for NULL. */
struct token_hex token_proof(const char *token, const char *side, const char *nonce,
                             const char *challenge);
bool token_verify(const char *proof, const char *token, const char *side, const char *nonce,
                  const char *challenge);

#endif
