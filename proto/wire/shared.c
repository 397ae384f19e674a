#include "proto/wire/shared.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#define SEALS (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)

dc_status dcp_shared_create(const char *name, uint64_t size, int *fd, struct dcp_error *error) {
    *fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (*fd >= 0 && ftruncate(*fd, (off_t)size) == 0 && fcntl(*fd, F_ADD_SEALS, SEALS) == 0)
        return DC_OK;
    dc_status status = dcp_fail_errno(error, "creating shared memory");
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    return status;
}

dc_status dcp_shared_map(int fd, uint64_t size, char **base, struct dcp_error *error) {
    void *address = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, fd, 0);
    if (address == MAP_FAILED)
        return dcp_fail_errno(error, "mapping shared memory");
    /* A core dump would fill in every hole. */
    madvise(address, size, MADV_DONTDUMP);
    *base = address;
    return DC_OK;
}

bool dcp_shared_is_sound(int fd, uint64_t size) {
    struct stat file;
    struct statfs system;
    /* The seals come first: asking any other kind of file for its size may block. Huge pages are
     * refused because a punched hole in them can raise SIGBUS. */
    return fcntl(fd, F_GET_SEALS) == SEALS && fstatfs(fd, &system) == 0 &&
           system.f_type == TMPFS_MAGIC && fstat(fd, &file) == 0 && (uint64_t)file.st_size >= size;
}
