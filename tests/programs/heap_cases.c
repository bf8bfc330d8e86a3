/* The malloc side of the accounting suite; argv[1] names the case. */
#include "subject.h"
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <sys/mman.h>

static pthread_barrier_t barrier;
static void (*work)(size_t);

static void *worker(void *index) {
    pthread_barrier_wait(&barrier);
    work((size_t)index);
    pthread_barrier_wait(&barrier);
    for (;;) pause();
    return NULL;
}

/* The threads exist before the attach, and act after it. */
static void on_threads(size_t threads, void (*each)(size_t)) {
    pthread_t thread;
    work = each;
    pthread_barrier_init(&barrier, NULL, threads + 1);
    for (size_t i = 0; i < threads; i++) CHECK(!pthread_create(&thread, NULL, worker, (void *)i));
    checkpoint("ready");
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
}

static void keep_small_blocks(size_t index) {
    (void)index;
    for (int i = 0; i < 100000; i++) CHECK(keep(malloc(4)));
}

static void fresh_threads(void) {
    on_threads(2, keep_small_blocks);
    CHECK(keep(malloc(64 * MIB)));
}

static void *slots[8];

/* Frees whatever block another thread left in the slot. */
static void swap_blocks(size_t index) {
    for (int i = 0; i < 1000; i++)
        free(__atomic_exchange_n(&slots[i % 8], keep(malloc(100 + index)), __ATOMIC_ACQ_REL));
}

static void balance(void) {
    on_threads(30, swap_blocks);
    for (int i = 0; i < 8; i++) free(slots[i]);
}

static void failures(void) {
    checkpoint("ready");
    void *first = keep(malloc(1000)), *second = keep(malloc(20000));
    checkpoint("kept");
    /* The allocator refuses the first size itself, and asks the kernel for the second. */
    volatile size_t sizes[] = {SIZE_MAX - 100, (size_t)1 << 60};
    for (int i = 0; i < 2; i++) {
        void *out = second;
        CHECK(!keep(malloc(sizes[i])));
        CHECK(!keep(calloc(sizes[i], 16)));
        CHECK(!keep(realloc(keep(first), sizes[i])));
        CHECK(!keep(reallocarray(keep(first), sizes[i], 16)));
        CHECK(posix_memalign(&out, 64, sizes[i]) == ENOMEM);
        CHECK(posix_memalign(&out, 3, 64) == EINVAL);
        CHECK(mmap(NULL, sizes[i], PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED);
    }
    char *page = (char *)((uintptr_t)first & ~(PAGE - 1));
    CHECK(munmap(page + 1, PAGE) == -1);
    CHECK(mprotect(page + 1, PAGE, PROT_NONE) == -1);
    CHECK(mremap(page, PAGE, sizes[1], MREMAP_MAYMOVE) == MAP_FAILED);
    checkpoint("failed");
    free(first);
    checkpoint("freed the first");
    free(second);
}

/* Each checkpoint gives the live bytes, the live blocks, the calls and the bytes asked for so far. */
static void family(void) {
    void *blocks[16];
    size_t live = 0, count = 0, calls = 0, asked = 0;
#define KEPT(size, call) (CHECK(blocks[count++] = keep(call)), live += size, asked += size, calls++)
#define TELL() checkpoint("%zu %zu %zu %zu", live, count, calls, asked)
    TELL();
    size_t sizes[] = {100, 110, 300000, 3 * MIB, 50};
    blocks[0] = keep(NULL);
    for (int i = 0; i < 5; i++) {
        live = count = 0;
        KEPT(sizes[i], realloc(blocks[0], sizes[i]));
    }
    TELL();
    CHECK(!keep(realloc(blocks[0], 0)));
    live = count = 0;
    TELL();
    void *aligned;
    KEPT(0, malloc(0));
    KEPT(7 * 11, calloc(7, 11));
    KEPT(13 * 17, reallocarray(NULL, 13, 17));
    KEPT(1001, posix_memalign(&aligned, 256, 1001) ? NULL : aligned);
    KEPT(2003, posix_memalign(&aligned, 8, 2003) ? NULL : aligned);
    KEPT(4160, aligned_alloc(64, 4160));
    KEPT(8009, memalign(128, 8009));
    KEPT(16001, valloc(16001));
    KEPT(8 * PAGE, pvalloc(8 * PAGE));
    KEPT(6, strdup("owner"));
    TELL();
    free(keep(NULL));
    while (count) free(blocks[--count]);
    live = 0;
    TELL();
}

static void earlier_blocks(void) {
    void *freed = keep(malloc(5 * MIB)), *grown = keep(malloc(100));
    checkpoint("ready");
    free(freed);
    CHECK(keep(realloc(grown, 700)));
}

static void *many[5000];

static void fill_and_free(int count, size_t size) {
    for (int i = 0; i < count; i++) CHECK(many[i] = keep(malloc(size)));
    for (int i = 0; i < count; i++) free(many[i]);
}

static void spike(void) {
    checkpoint("ready");
    fill_and_free(30, MIB);
    fill_and_free(2000, 10);
}

static void overflow(void) {
    checkpoint("ready");
    for (int i = 0; i < 5000; i++) CHECK(many[i] = keep(malloc(10)));
    checkpoint("full");
    for (int i = 0; i < 5000; i++) free(many[i]);
}

/* More than the tracer's first table holds. */
static void many_blocks(void) {
    static void *blocks[701000];
    checkpoint("ready");
    for (int i = 0; i < 600000; i++) CHECK(blocks[i] = keep(malloc(10)));
    checkpoint("allocated");
    for (int i = 0; i < 600000; i++) CHECK(blocks[i] = keep(realloc(blocks[i], 20)));
    checkpoint("resized");
    for (int i = 600000; i < 701000; i++) CHECK(blocks[i] = keep(malloc(20)));
    checkpoint("full");
    for (int i = 0; i < 701000; i++) free(blocks[i]);
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    CASE(fresh_threads);
    CASE(balance);
    CASE(failures);
    CASE(family);
    CASE(earlier_blocks);
    CASE(spike);
    CASE(overflow);
    CASE(many_blocks);
    checkpoint("done");
}
