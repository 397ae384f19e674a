#include "proto/wire/shared.h"

#include <errno.h>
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

/* Huge pages of the file can be mapped as such only at an address that is aligned like them. */
static void *map_aligned(int fd, uint64_t size) {
    if (size > SIZE_MAX - DCP_HUGE_PAGE) {
        errno = ENOMEM;
        return MAP_FAILED;
    }
    char *room = mmap(NULL, size + DCP_HUGE_PAGE, PROT_NONE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (room == MAP_FAILED)
        return MAP_FAILED;
    size_t before = (0 - (uintptr_t)room) % DCP_HUGE_PAGE;
    void *address = mmap(room + before, size, PROT_READ | PROT_WRITE,
                         MAP_SHARED | MAP_NORESERVE | MAP_FIXED, fd, 0);
    int cause = errno;
    size_t kept = address == MAP_FAILED ? 0 : dcp_round_up(size, (uint64_t)sysconf(_SC_PAGESIZE));
    if (before)
        munmap(room, before);
    munmap(room + before + kept, size + DCP_HUGE_PAGE - before - kept);
    errno = cause;
    return address;
}

dc_status dcp_shared_map(int fd, uint64_t size, char **base, struct dcp_error *error) {
    void *address = map_aligned(fd, size);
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
