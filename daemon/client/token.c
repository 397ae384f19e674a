#include "daemon/client/token.h"

#include <sodium.h>

struct dcd_token dcd_token_of(const char *secret, size_t length) {
    struct dcd_token token = {0};
    if (length)
        crypto_generichash(token.digest, sizeof token.digest, (const uint8_t *)secret, length, NULL,
                           0);
    return token;
}

bool dcd_token_equal(const struct dcd_token *a, const struct dcd_token *b) {
    return sodium_memcmp(a->digest, b->digest, sizeof a->digest) == 0;
}
