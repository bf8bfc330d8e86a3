/* A heap of argv[1] blocks of about 100 bytes, in a forked worker. One block in 1,000 is lost.
   A thread of the worker allocates and reads without pause, and each step prints its count of rounds. */
#include "../subject.h"

#include <pthread.h>
#include <sys/prctl.h>

#define LISTS 4096

static void **lists[LISTS];
static volatile unsigned long rounds;

static void *work(void *unused) {
    static void *scratch[64];
    for (unsigned long i = 0;; i++, rounds++) {
        free(scratch[i % 64]);
        scratch[i % 64] = keep(memset(malloc(16 + i % 61 * 8), 0, 16));
        keep(*(void **)*lists[i % LISTS]);
    }
    return unused;
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    unsigned state = 1;
    for (long i = 0, count = atol(argv[1]); i < count; i++) {
        state = state * 1664525 + 1013904223;
        void **block = keep(malloc(24 + (state >> 16) % 10 * 16));
        void ***list = &lists[(state >> 8) % LISTS];
        *block = *list;
        if (i % 1000) *list = block;
    }
    if (fork() != 0)
        for (;;) pause();
    prctl(PR_SET_PDEATHSIG, 9);
    checkpoint("%d", getpid());
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, work, NULL));
    for (;;) checkpoint("%lu", rounds);
}
