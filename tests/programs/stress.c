/* Loads for the benchmarks: argv[1] names the case, and argv[2] gives its size. */
#include "subject.h"
#include <pthread.h>
#include <sys/mman.h>

static long count;
static pthread_barrier_t barrier;

static void *map_page(int access) {
    void *page = mmap(NULL, PAGE, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(page != MAP_FAILED);
    return page;
}

/* Fills the heap, then at each step frees and replaces 20,000 blocks from all over it. */
static void blocks(void) {
    void **live = malloc(count * sizeof *live);
    checkpoint("ready");
    for (long i = 0; i < count; i++) {
        CHECK(live[i] = malloc(16));
        if (i % 1000000 == 999999) checkpoint("filling");
    }
    for (;;) {
        checkpoint("full");
        for (int i = 0; i < 20000; i++) {
            void **slot = &live[random() % count];
            free(*slot);
            CHECK(*slot = malloc(16));
        }
    }
}

static void *keep_blocks(void *unused) {
    pthread_barrier_wait(&barrier);
    for (int i = 0; i < 1000; i++) CHECK(keep(malloc(24)));
    pthread_barrier_wait(&barrier);
    for (;;) pause();
    return unused;
}

static void threads(void) {
    pthread_t thread;
    pthread_barrier_init(&barrier, NULL, count + 1);
    for (long i = 0; i < count; i++) CHECK(!pthread_create(&thread, NULL, keep_blocks, NULL));
    checkpoint("ready");
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
}

/* Neighbours differ in access, so the kernel cannot merge them. */
static void mappings(void) {
    checkpoint("ready");
    for (long i = 0; i < count; i++) map_page(i % 2 ? PROT_NONE : PROT_READ);
}

static void storm(void) {
    for (;;) {
        checkpoint("resting");
        for (long i = 0; i < count; i++) CHECK(!munmap(map_page(PROT_READ | PROT_WRITE), PAGE));
    }
}

static void faults(void) {
    char *pages = mmap(NULL, count * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(pages != MAP_FAILED);
    /* Fails only on a kernel without huge pages. */
    madvise(pages, count * PAGE, MADV_NOHUGEPAGE);
    for (;;) {
        checkpoint("resting");
        for (long i = 0; i < count; i++) pages[i * PAGE] = 1;
        CHECK(!madvise(pages, count * PAGE, MADV_DONTNEED));
    }
}

static void null_syscalls(void) {
    for (;;) {
        checkpoint("resting");
        for (long i = 0; i < count; i++) getppid();
    }
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    count = atol(argv[2]);
    CASE(blocks);
    CASE(threads);
    CASE(mappings);
    CASE(storm);
    CASE(faults);
    CASE(null_syscalls);
    checkpoint("done");
}
