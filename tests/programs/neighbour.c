/* For three seconds at each step, forks and touches fresh pages. Each checkpoint gives the nanoseconds
 * of the mean and the slowest fork, with its child's exit, and of the mean page fault. */
#include "subject.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>

#define PAGES 64

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

int main(void) {
    char *pages = mmap(NULL, PAGES * PAGE, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(pages != MAP_FAILED);
    for (checkpoint("ready");;) {
        long rounds = 0, forking = 0, slowest = 0, faulting = 0;
        for (long end = now() + 3000000000; now() < end; rounds++) {
            long began = now();
            if (!fork()) _exit(0);
            CHECK(wait(NULL) > 0);
            long forked = now();
            for (int page = 0; page < PAGES; page++) pages[page * PAGE] = 1;
            faulting += now() - forked, forking += forked - began;
            if (forked - began > slowest) slowest = forked - began;
            CHECK(!madvise(pages, PAGES * PAGE, MADV_DONTNEED));
        }
        checkpoint("%ld %ld %ld", forking / rounds, slowest, faulting / rounds / PAGES);
    }
}
