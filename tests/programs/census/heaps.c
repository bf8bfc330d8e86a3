/* Heaps for a census to read. Each case prints what malloc says of itself, where that is needed. */
#include "../subject.h"

#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <sys/mman.h>

#define SECRET "6Secret-password"
#define SLOTS 4000

static void *filled(size_t size) {
    void *block = malloc(size);
    CHECK(block);
    return keep(memset(block, 1, size));
}

static uint32_t next_random(uint32_t *state) {
    *state = *state * 1664525 + 1013904223;
    return *state >> 8;
}

static void report_malloc(void) {
#if __GLIBC_PREREQ(2, 33)
    struct mallinfo2 info = mallinfo2();
#else
    struct mallinfo info = mallinfo();
#endif
    checkpoint("%zu %zu", (size_t)info.uordblks + info.hblkhd, (size_t)info.fordblks);
}

/* Leaves no copy of a lost pointer on the stack. */
__attribute__((noinline)) static void wipe_stack(void) {
    char area[32 * KIB];
    keep(memset(area, 0, sizeof area));
}

static void *kept[4][SLOTS * 4];
static pthread_barrier_t barrier;

/* Blocks of many sizes, of which half are freed again, and 250 of 5,000 bytes. */
static void *fill_arena(void *slots) {
    void **blocks = slots;
    uint32_t state = 1;
    for (int i = 0; i < SLOTS * 4; i++) {
        size_t size = next_random(&state) % (i % 3 ? 120 : 4000);
        blocks[i] = filled(i < 250 ? 5000 : i % 2000 == 999 ? 300 * KIB + size : size);
    }
    for (int i = 250; i < SLOTS * 4; i++)
        if (next_random(&state) % 2) free(blocks[i]), blocks[i] = NULL;
    CHECK(posix_memalign(&blocks[0], PAGE, 4 * MIB) == 0);
    pthread_barrier_wait(&barrier);
    while (blocks != kept[0]) pause();
    return NULL;
}

static void arenas(void) {
    pthread_t thread;
    pthread_barrier_init(&barrier, NULL, 4);
    for (int i = 1; i < 4; i++) CHECK(!pthread_create(&thread, NULL, fill_arena, kept[i]));
    fill_arena(kept[0]);
    report_malloc();
}

static void **chain(int length, size_t size) {
    void **head = NULL;
    while (length--) {
        void **node = filled(size);
        *node = head;
        head = node;
    }
    return head;
}

static __thread void *volatile in_thread_storage;

__attribute__((noinline)) static void lose_some(void) {
    kept[0][0] = chain(3000, 40);
    kept[0][1] = (char *)chain(500, 1000) + 17;
    in_thread_storage = chain(100, 3000);
    void **page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *page = chain(10, 200 * KIB);

    keep(chain(2000, 40));
    keep(chain(700, 1000));
    keep(chain(2, 256 * KIB));
    void **ring = chain(2, 3000);
    **(void ***)ring = ring;
    for (int i = 0; i < 300; i++) keep(filled(2000 + i));
    /* Only a freed block points to these. */
    void **freed = filled(64);
    freed[4] = chain(50, 7000);
    free(keep(freed));
}

static void lost(void) {
    void *volatile on_stack = chain(20, 9000);
    lose_some();
    wipe_stack();
    checkpoint("lost");
    keep(on_stack);
}

#define BUSY_SLOTS 500

/* A block that is the only way to another. Its slot decides its size, so the total never changes. */
static void **pair_for(int slot) {
    void **block = filled(16 + slot * 37 % 600);
    *block = chain(1, 100);
    return block;
}

/* Replaces blocks in slots of its own, and swaps others with the second thread. */
static void *churn(void *slots) {
    void ***own = slots, **carried = pair_for(7);
    for (int i = 0; i < BUSY_SLOTS; i++) own[i] = pair_for(i);
    uint32_t state = (uintptr_t)slots;
    for (long round = 0;; round++) {
        /* By now the thread's cache has filled. */
        if (round == 20000) pthread_barrier_wait(&barrier);
        int slot = next_random(&state) % BUSY_SLOTS;
        void **old = own[slot];
        own[slot] = pair_for(slot);
        free(*old), free(old);
        void **copy = memcpy(filled(16 + 7 * 37), carried, sizeof *carried);
        free(carried);
        carried = __atomic_exchange_n(&kept[0][slot % 8], copy, __ATOMIC_ACQ_REL);
    }
    return NULL;
}

/* Nothing is lost but 20 blocks of 1,000 bytes. */
static void busy(void) {
    pthread_t thread;
    keep(chain(20, 1000));
    for (int i = 0; i < 8; i++) kept[0][i] = pair_for(7);
    wipe_stack();
    pthread_barrier_init(&barrier, NULL, 3);
    for (int i = 1; i <= 2; i++) CHECK(!pthread_create(&thread, NULL, churn, kept[i]));
    pthread_barrier_wait(&barrier);
    report_malloc();
}

/* The child shares its parent's pages, and has others that were only read, or never touched. */
static void forked(void) {
    kept[0][0] = chain(20000, 1000);
    kept[0][1] = chain(8, MIB);
    volatile char *zeros = kept[0][2] = keep(calloc(1, 64 * MIB));
    for (size_t at = 0; at < 32 * MIB; at += PAGE) CHECK(zeros[at] == 0);
    for (int i = 0; i < 100; i++) kept[1][i] = keep(malloc(100 * KIB));
    for (int i = 0; i < 100; i++) keep(filled(5000));
    kept[0][3] = filled(24);
    wipe_stack();
    if (fork() == 0) {
        for (;;) checkpoint("%d", getpid());
    }
    for (;;) pause();
}

static void damaged(void) {
    for (int i = 0; i < SLOTS; i++) {
        char *block = kept[0][i] = filled(200);
        for (int at = 0; at + sizeof SECRET <= 200; at += sizeof SECRET) strcpy(block + at, SECRET);
        /* As if it were an object, whose table and type's name are in another block. */
        if (i % 2) *(void **)block = (char *)kept[0][i - 1] + 16;
    }
    for (int i = 100; i < SLOTS; i += 1000) ((size_t *)kept[0][i])[-1] = i % 2000 == 100 ? -1 : 0;
    checkpoint("damaged");
}

static void retained(void) {
    for (int i = 0; i < 1000; i++) kept[0][i] = filled(64 * KIB), kept[1][i] = filled(24);
    for (int i = 0; i < 1000; i++) free(kept[0][i]);
    checkpoint("freed");
    malloc_trim(0);
    checkpoint("trimmed");
}

static void **orders;

__attribute__((noinline)) static void remember_order(void) {
    void **order = memset(keep(malloc(4000)), 1, 4000);
    *order = orders;
    orders = order;
}

/* It has leaked 5,000 blocks, beside a cache of another size, and goes on. */
static void leaking(void) {
    kept[0][0] = chain(10000, 3000);
    for (int i = 0; i < 5000; i++) remember_order();
    checkpoint("old");
    for (;;) remember_order(), usleep(4000);
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    CASE(arenas), CASE(lost), CASE(busy), CASE(forked), CASE(damaged), CASE(retained), CASE(leaking);
}
