/* Threads that are nearly always inside malloc. At the step they stop, and each maps 1 MiB. */
#include "subject.h"
#include <pthread.h>
#include <sys/mman.h>

#define THREADS 8

static volatile int stop;

/* With a frame that covers the place where malloc's return address was. */
__attribute__((noipa)) static void map_deeper(void) {
    char used[256];
    keep(memset(used, 0, sizeof used));
    CHECK(mmap(NULL, MIB, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
    keep(used);
}

static void *work(void *unused) {
    while (!stop) free(keep(calloc(1, 64 * KIB)));
    map_deeper();
    return keep(unused);
}

int main(void) {
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) CHECK(!pthread_create(&threads[i], NULL, work, NULL));
    checkpoint("busy");
    stop = 1;
    for (int i = 0; i < THREADS; i++) CHECK(!pthread_join(threads[i], NULL));
    checkpoint("mapped");
}
