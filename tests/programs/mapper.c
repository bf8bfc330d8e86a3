/* A library that maps memory, so that the mappings have an owner other than the program. */
#include "subject.h"
#include <sys/mman.h>
#include <sys/syscall.h>

#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)
#define WRITABLE (PROT_READ | PROT_WRITE)

/* By a syscall instruction of its own, with no help from libc. */
void *map_raw(void *address, size_t size) {
    register long flags __asm__("r10") = ANONYMOUS | (address ? MAP_FIXED_NOREPLACE : 0);
    register long file __asm__("r8") = -1;
    register long offset __asm__("r9") = 0;
    long result = SYS_mmap;
    __asm__ volatile("syscall"
                     : "+a"(result)
                     : "D"(address), "S"(size), "d"((long)WRITABLE), "r"(flags), "r"(file), "r"(offset)
                     : "rcx", "r11", "memory");
    CHECK(result > 0);
    return (void *)result;
}

/* Commits `size` a MiB at a time, then releases it all. */
void *staircase(void *by_mprotect, size_t size) {
    char *base = mmap(NULL, size, PROT_NONE, ANONYMOUS, -1, 0);
    CHECK(base != MAP_FAILED);
    for (char *step = base; step < base + size; step += MIB) {
        if (by_mprotect) CHECK(!mprotect(step, MIB, WRITABLE));
        else CHECK(mmap(step, MIB, WRITABLE, ANONYMOUS | MAP_FIXED, -1, 0) == step);
    }
    CHECK(!munmap(base, size));
    return NULL;
}
