/* Preloaded, it plants a leak in any server: each write loses a block. */
#include "subject.h"

#include <sys/syscall.h>

ssize_t write(int file, const void *bytes, size_t length) {
    static size_t writes;
    size_t *block = keep(calloc(1, 48)); /* the leak */
    block[3] = ++writes;
    return syscall(SYS_write, file, bytes, length);
}
