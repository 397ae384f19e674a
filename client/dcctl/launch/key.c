#include "client/dcctl/launch/key.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

dc_status dcctl_key_draw(struct dcctl_key *key, struct dcp_error *error) {
    unsigned char bytes[DCCTL_KEY_DIGITS / 2];
    if (getrandom(bytes, sizeof bytes, 0) != sizeof bytes)
        return dcp_fail_errno(error, "drawing a key");
    for (size_t i = 0; i < sizeof bytes; i++)
        snprintf(key->text + 2 * i, 3, "%02x", bytes[i]);
    return DC_OK;
}

dc_status dcctl_secret_save(const char *path, const char *line, struct dcp_error *error) {
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (fd < 0 && errno == EEXIST)
        return dcp_fail(error, DC_ERR_INVALID, "%s exists; remove it first to replace the key",
                        path);
    if (fd < 0)
        return dcp_fail_errno(error, path);
    bool written = dprintf(fd, "%s\n", line) > 0;
    if (close(fd) == 0 && written)
        return DC_OK;
    dc_status status = dcp_fail_errno(error, path);
    unlink(path);
    return status;
}

dc_status dcctl_key_create(const char *path, struct dcp_error *error) {
    struct dcctl_key key;
    DCP_TRY(dcctl_key_draw(&key, error));
    return dcctl_secret_save(path, key.text, error);
}
