#include "proto/token.h"

#include "base/text.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <stdio.h>

enum {
    SECRET_SIZE = 32,
    HEX_LENGTH = 2 * SECRET_SIZE,
};

static const char whitespace[] = " \t\r\n\v\f";
static const char byte_order_mark[] = "\xef\xbb\xbf";

static int refuse(struct error *err, const char *why)
{
    return error_set(err, ERROR_USAGE,
                     "the token %s. It must be one line of UTF-8 text, such as "
                     "`openssl rand -hex 32` prints",
                     why);
}

int token_parse(const char *text, char **token, struct error *err)
{
    *token = NULL;
    if (strlen(text) > TOKEN_LIMIT)
        return error_set(err, ERROR_USAGE, "the token is longer than %d bytes", TOKEN_LIMIT);
    if (strncmp(text, byte_order_mark, strlen(byte_order_mark)) == 0)
        text += strlen(byte_order_mark);
    text += strspn(text, whitespace);
    size_t length = strlen(text);
    while (length > 0 && strchr(whitespace, text[length - 1]) != NULL)
        length--;
    if (length == 0)
        return refuse(err, "is empty");
    if (strcspn(text, "\r\n") < length)
        return refuse(err, "has several lines");
    char *trimmed = text_format("%.*s", (int)length, text);
    char *printable = text_printable(trimmed);
    bool is_text = strcmp(printable, trimmed) == 0;
    token_free(printable);
    if (!is_text) {
        token_free(trimmed);
        return refuse(err, "has control characters or is in another encoding");
    }
    *token = trimmed;
    return 0;
}

static int read_token(const char *path, char **token, struct error *err)
{
    FILE *file = fopen(path, "re");
    if (file == NULL)
        return error_set(err, ERROR_USAGE, "cannot open the token file: %s", strerror(errno));
    char text[TOKEN_LIMIT + 2] = {0};
    size_t size = fread(text, 1, TOKEN_LIMIT + 1, file);
    int result = 0;
    if (ferror(file))
        result = error_set(err, ERROR_USAGE, "cannot read the token file: %s", strerror(errno));
    else if (strlen(text) < size)
        result = refuse(err, "is binary or was saved as UTF-16");
    else
        result = token_parse(text, token, err);
    OPENSSL_cleanse(text, sizeof text);
    (void)fclose(file);
    return result;
}

int token_load(const char *file, char **token, struct error *err)
{
    *token = NULL;
    if (file != NULL)
        return read_token(file, token, err) == 0 ? 0 : error_wrap(err, "%s", file);
    const char *text = getenv("H5WRITERD_TOKEN");
    if (text == NULL || text[strspn(text, whitespace)] == '\0')
        return 0;
    return token_parse(text, token, err) == 0 ? 0 : error_wrap(err, "H5WRITERD_TOKEN");
}

void token_free(char *token)
{
    if (token != NULL)
        OPENSSL_cleanse(token, strlen(token));
    free(token);
}

static struct token_hex to_hex(const unsigned char bytes[SECRET_SIZE])
{
    struct token_hex hex;
    for (size_t i = 0; i < SECRET_SIZE; i++)
        (void)snprintf(hex.text + 2 * i, 3, "%02x", bytes[i]);
    return hex;
}

struct token_hex token_nonce(void)
{
    unsigned char bytes[SECRET_SIZE];
    if (RAND_bytes(bytes, sizeof bytes) != 1)
        abort();
    return to_hex(bytes);
}

bool token_parse_hex(const char *text, struct token_hex *hex)
{
    if (text == NULL || strspn(text, "0123456789abcdefABCDEF") != HEX_LENGTH ||
        text[HEX_LENGTH] != '\0')
        return false;
    memcpy(hex->text, text, sizeof hex->text);
    return true;
}

struct token_hex token_proof(const char *token, const char *side, const char *nonce,
                             const char *challenge)
{
    char *text = text_format("%s:%s:%s", side, nonce, challenge);
    unsigned char digest[SECRET_SIZE];
    if (HMAC(EVP_sha256(), token, (int)strlen(token), (const unsigned char *)text, strlen(text),
             digest, NULL) == NULL)
        abort();
    free(text);
    return to_hex(digest);
}

bool token_verify(const char *proof, const char *token, const char *side, const char *nonce,
                  const char *challenge)
{
    struct token_hex expected = token_proof(token, side, nonce, challenge);
    return proof != NULL && strlen(proof) == HEX_LENGTH &&
           CRYPTO_memcmp(proof, expected.text, HEX_LENGTH) == 0;
}
