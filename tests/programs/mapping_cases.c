/* The mmap side of the accounting suite: argv[1] names the case, and two builds of mapper.c follow. */
#include "subject.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/shm.h>

#define WRITABLE (PROT_READ | PROT_WRITE)

static void *(*map_raw[2])(void *, size_t), *(*staircase[2])(void *, size_t);

static char *map(void *address, size_t size, int access) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0);
    char *mapping = mmap(address, size, access, flags, -1, 0);
    CHECK(mapping != MAP_FAILED);
    return mapping;
}

static void pages(void) {
    char *base = map(NULL, 200 * PAGE, PROT_NONE);
    checkpoint("reserved");
    map(base + 50 * PAGE, 100 * PAGE, WRITABLE);
    checkpoint("committed");
    /* The kernel rounds a length up to whole pages. */
    CHECK(!munmap(base + 70 * PAGE, 9 * PAGE + 1));
    checkpoint("holed");
    CHECK(!mprotect(base + 140 * PAGE, 30 * PAGE, PROT_NONE));
    checkpoint("protected");
    CHECK(!munmap(base, 200 * PAGE));
}

static void half_protected(void) {
    char *base = map(NULL, 30 * PAGE, PROT_NONE);
    CHECK(!munmap(base + 10 * PAGE, PAGE));
    CHECK(mprotect(base, 30 * PAGE, WRITABLE));
}

/* Unless the kernel overcommits without limit, it refuses both calls, but only after a split. */
static void commit_too_much(void) {
    size_t size = (size_t)8 << 40;
    char *base = map(NULL, 2 * size, PROT_NONE);
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    int granted = mmap(base + size, size, WRITABLE, flags, -1, 0) != MAP_FAILED;
    granted += !mprotect(base, size, WRITABLE);
    CHECK(!munmap(base, 2 * size));
    checkpoint("%zu", granted * size);
}

static void remap(void) {
    char *small = map_raw[0](NULL, MIB);
    char *large = mremap(small, MIB, 64 * MIB, MREMAP_MAYMOVE);
    CHECK(large != MAP_FAILED && large != small);
    CHECK(mremap(large, 64 * MIB, 4 * MIB, 0) == large);
    int segment = shmget(IPC_PRIVATE, 3 * MIB, 0600);
    void *shared = shmat(segment, NULL, 0);
    CHECK(!shmctl(segment, IPC_RMID, NULL) && shared != (void *)-1);
    checkpoint("attached");
    CHECK(!shmdt(shared));
}

static volatile int is_done, segments_attached;

static void *keep_the_lock_busy(void *page) {
    /* Each call adds mappings or takes them away, so the kernel's tree of them changes too.
     * The limit keeps the events within the tracer's buffer. */
    for (int i = 0; !is_done;)
        if (i < 20 * segments_attached) CHECK(!mprotect(page, PAGE, i++ % 2 ? PROT_NONE : PROT_READ));
    return NULL;
}

static void contended_segments(void) {
    void *attached[100];
    pthread_t thread;
    int segment = shmget(IPC_PRIVATE, MIB, 0600);
    CHECK(!pthread_create(&thread, NULL, keep_the_lock_busy, map(NULL, 3 * PAGE, PROT_NONE) + PAGE));
    for (int round = 0; round < 10; round++) {
        for (int i = 0; i < 100; i++, segments_attached++)
            CHECK((attached[i] = shmat(segment, NULL, 0)) != (void *)-1);
        if (round == 0) CHECK(!shmctl(segment, IPC_RMID, NULL));
        /* One of each round stays, and keeps the segment alive. */
        for (int i = 1; i < 100; i++) CHECK(!shmdt(attached[i]));
    }
    is_done = 1;
    CHECK(!pthread_join(thread, NULL));
}

static void neighbours(void) {
    /* A huge page could straddle the border. */
    CHECK(!prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0));
    char *base = map(NULL, 130 * MIB, PROT_NONE) + MIB;
    CHECK(!munmap(base, 128 * MIB));
    map_raw[0](base, 64 * MIB);
    map_raw[1](base + 64 * MIB, 64 * MIB);
    memset(keep(base), 1, 64 * MIB);
    checkpoint("%lx-%lx", (long)base, (long)(base + 128 * MIB));
}

static void staircases(void) {
    staircase[0]("by mprotect", 100 * MIB);
    staircase[1](NULL, 100 * MIB);
}

static void *idle(void *unused) {
    for (;;) pause();
    return unused;
}

static void built_in(void) {
    int file = fileno(tmpfile());
    CHECK(!ftruncate(file, 5 * MIB));
    CHECK(mmap(NULL, 5 * MIB, PROT_READ, MAP_PRIVATE, file, 0) != MAP_FAILED);
    CHECK(mmap(NULL, 7 * MIB, WRITABLE, MAP_SHARED | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 11 * MIB);
    CHECK(!pthread_create(&thread, &attributes, idle, NULL));
    /* Growing the main stack makes no syscall. */
    memset(keep(__builtin_alloca(2 * MIB)), 1, 2 * MIB);
}

static void storm(void) {
    char *before = map(NULL, 3 * MIB, WRITABLE);
    checkpoint("mapped");
    for (int i = 0; i < 400000; i++) CHECK(!munmap(map(NULL, PAGE, WRITABLE), PAGE));
    char *unseen = map(NULL, 8 * MIB, WRITABLE);
    CHECK(!munmap(before, 3 * MIB));
    checkpoint("stormed");
    CHECK(!munmap(unseen, 8 * MIB));
}

int main(int argc, char **argv) {
    CHECK(argc == 4);
    for (int i = 0; i < 2; i++) {
        void *library = dlopen(argv[2 + i], RTLD_NOW);
        CHECK(library);
        map_raw[i] = dlsym(library, "map_raw");
        staircase[i] = dlsym(library, "staircase");
    }
    checkpoint("ready");
    CASE(pages);
    CASE(half_protected);
    CASE(commit_too_much);
    CASE(remap);
    CASE(contended_segments);
    CASE(neighbours);
    CASE(staircases);
    CASE(built_in);
    CASE(storm);
    checkpoint("done");
}
