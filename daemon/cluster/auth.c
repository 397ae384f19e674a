#include "daemon/cluster/auth.h"

#include <fcntl.h>
#include <sodium.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define LARGEST_KEY_FILE 4096

_Static_assert(DCD_KEY_SIZE == crypto_auth_KEYBYTES && DCD_PROOF_SIZE == crypto_auth_BYTES,
               "these are libsodium's sizes");

/* The daemon's own group is usually that of its clients. */
static mode_t forbidden_bits(const struct stat *file) {
    return S_IRWXO | S_IWGRP | (file->st_gid == getegid() ? S_IRGRP : 0);
}

dc_status dcd_key_load(const char *path, uint8_t key[DCD_KEY_SIZE], struct dcp_error *error) {
    char what[512];
    snprintf(what, sizeof what, "cannot read cluster.key_file %s", path);
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return dcp_fail_errno(error, what);
    struct stat file;
    uint8_t content[LARGEST_KEY_FILE + 1];
    ssize_t size = fstat(fd, &file) == 0 ? read(fd, content, sizeof content) : -1;
    dc_status status = DC_OK;
    if (size < 0)
        status = dcp_fail_errno(error, what);
    else if (file.st_mode & forbidden_bits(&file))
        status = dcp_fail(error, DC_ERR_PERMISSION,
                          "cluster.key_file %s has mode %04o, so it is no secret; chmod 600 it",
                          path, file.st_mode & 07777);
    else if (size < DCD_KEY_SIZE || size > LARGEST_KEY_FILE)
        status =
            dcp_fail(error, DC_ERR_INVALID,
                     "cluster.key_file %s must hold %d to %d bytes; make one with dcctl keygen",
                     path, DCD_KEY_SIZE, LARGEST_KEY_FILE);
    else
        crypto_generichash(key, DCD_KEY_SIZE, content, (size_t)size, NULL, 0);
    sodium_memzero(content, sizeof content);
    close(fd);
    return status;
}

void dcd_proof_make(const uint8_t key[DCD_KEY_SIZE], const struct dcd_greeting *prover,
                    const struct dcd_greeting *verifier, uint8_t proof[DCD_PROOF_SIZE]) {
    struct dcd_greeting both[] = {*prover, *verifier};
    crypto_auth(proof, (const uint8_t *)both, sizeof both, key);
}

bool dcd_proof_holds(const uint8_t key[DCD_KEY_SIZE], const struct dcd_greeting *prover,
                     const struct dcd_greeting *verifier, const uint8_t proof[DCD_PROOF_SIZE]) {
    struct dcd_greeting both[] = {*prover, *verifier};
    return crypto_auth_verify(proof, (const uint8_t *)both, sizeof both, key) == 0;
}
