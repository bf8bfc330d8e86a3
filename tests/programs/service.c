/* Long-lived processes for the daemon to watch. argv[2], if given, becomes the process's name. */
#include "subject.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>

__attribute__((noinline, noclone)) static void *grow_pool(size_t size) {
    void *pool = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(pool != MAP_FAILED);
    return keep(memset(pool, 1, size));
}

__attribute__((noinline, noclone)) static void remember_request(size_t size) {
    keep(memset(keep(malloc(size)), 1, size));
}

/* Maps 32 MiB at its first step, and keeps 3 MiB from malloc at each later one. */
static void steps(void) {
    grow_pool(32 * MIB);
    checkpoint("mapped");
    for (;;) {
        remember_request(3 * MIB);
        checkpoint("allocated");
    }
}

/* Leaks about 4 MiB a second through malloc. */
static void leak(void) {
    for (;;) {
        remember_request(40 * KIB);
        usleep(10000);
    }
}

/* Leaks until SIGUSR1, and then gives up as a JVM does on OutOfMemoryError. */
static void give_up(int signal) { _exit(3); }

static void doomed(void) {
    signal(SIGUSR1, give_up);
    leak();
}

/* Leaks mappings, and calls malloc far too often to be traced cheaply. */
static void hasty(void) {
    for (;;) {
        for (int i = 0; i < 10000; i++) free(keep(malloc(64)));
        grow_pool(16 * KIB);
        usleep(5000);
    }
}

/* Grows for ten seconds, and from then on by only a page at each step. */
static void spurt(void) {
    for (int i = 0; i < 1000; i++) {
        grow_pool(40 * KIB);
        usleep(10000);
    }
    for (;;) {
        checkpoint("calm");
        grow_pool(PAGE);
    }
}

/* Maps 32 MiB, and at its next step all the memory there is. */
static void hog(void) {
    grow_pool(32 * MIB);
    checkpoint("mapped");
    for (;;) grow_pool(MIB);
}

/* Holds 8 GiB in small pages, the slowest kind to count. */
static void huge(void) {
    CHECK(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0) == 0);
    grow_pool(8192 * MIB);
    checkpoint("mapped");
    for (;;) {
        grow_pool(PAGE);
        checkpoint("changed");
    }
}

int main(int argc, char **argv) {
    CHECK(argc > 1);
    if (argc > 2) CHECK(prctl(PR_SET_NAME, argv[2]) == 0);
    checkpoint("started");
    CASE(steps);
    CASE(leak);
    CASE(doomed);
    CASE(hasty);
    CASE(spurt);
    CASE(hog);
    CASE(huge);
    return 0;
}
