#include "client/dcctl/launch/key.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#define KEY_BYTES 32

/* As hexadecimal text, which survives secret stores and configuration management. */
static bool write_key(int fd) {
    unsigned char key[KEY_BYTES];
    char text[2 * KEY_BYTES + 1];
    if (getrandom(key, sizeof key, 0) != sizeof key)
        return false;
    for (size_t i = 0; i < sizeof key; i++)
        snprintf(text + 2 * i, 3, "%02x", key[i]);
    text[sizeof text - 1] = '\n';
    errno = ENOSPC; /* what a short write means */
    bool written = write(fd, text, sizeof text) == sizeof text;
    explicit_bzero(key, sizeof key);
    explicit_bzero(text, sizeof text);
    return written;
}

dc_status dcctl_key_create(const char *path, struct dcp_error *error) {
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (fd < 0 && errno == EEXIST)
        return dcp_fail(error, DC_ERR_INVALID, "%s exists; remove it first to replace the key",
                        path);
    if (fd < 0)
        return dcp_fail_errno(error, path);
    bool written = write_key(fd);
    if (close(fd) == 0 && written)
        return DC_OK;
    dc_status status = dcp_fail_errno(error, path);
    unlink(path);
    return status;
}
