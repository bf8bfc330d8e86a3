/* A service that does nothing but allocate. Each request takes and frees 20 blocks of 16 B to 8 KB,
 * and replaces an entry of a full cache. Most cases also leak about 1 MB a second, as a fixed share
 * of the requests. Each checkpoint gives the requests, the leaked bytes and the stalled nanoseconds. */
#include "../subject.h"

#include <pthread.h>
#include <stdint.h>
#include <time.h>

#define ENTRIES 20000
#define BATCH 100
#define NOINLINE __attribute__((noinline))

static struct {
    const char *name;
    size_t leak_size;
    int has_same_bytes;
    /* An entry is replaced in one request out of this many. */
    unsigned cache_period;
    /* Each leaked block is written to again, as the nodes of a list or a tree are. */
    int rewrites;
} const *chosen, CASES[] = {
    {"leak_64", 64, 0, 1},         {"leak_3000", 3000, 0, 1},  {"leak_70000", 70000, 0, 1},
    {"no_leak", 0, 0, 1},          {"same_bytes", 200, 1, 1},  {"same_bytes_no_leak", 0, 1, 1},
    {"beside_old_cache", 70000, 0, 500}, {"rewritten", 200, 0, 1, 1}, {"leak_2048", 2048, 0, 1},
};

static volatile uint64_t requests, leaked, stalled;
static uint64_t state = 88172645463325252u, *cache[ENTRIES], *kept[1 << 20], kept_count;

static uint64_t next_random(void) {
    state ^= state << 13, state ^= state >> 7, state ^= state << 17;
    return state;
}

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static void *fill(void *block, size_t size) {
    memset(keep(block), 7, size);
    if (!chosen->has_same_bytes) ((uint64_t *)block)[size < 64 ? 0 : 5] = next_random();
    return keep(block);
}

static NOINLINE void *scratch(void) {
    size_t size = 16 << next_random() % 10;
    return fill(malloc(size), size);
}

static NOINLINE void remember(size_t entry) {
    free(cache[entry]);
    cache[entry] = fill(malloc(300), 300);
}

static NOINLINE void lose(size_t size) {
    uint64_t *block = memset(keep(malloc(size)), 7, size); /* culprit: every leak */
    if (!chosen->has_same_bytes) block[5] = next_random();
    if (chosen->rewrites) kept[kept_count++ % (1 << 20)] = block;
    leaked += size;
}

static void serve(double leak_share) {
    static double owed;
    void *blocks[20];
    for (int index = 0; index < 20; index++) blocks[index] = scratch();
    if (requests % chosen->cache_period == 0) remember(requests / chosen->cache_period % ENTRIES);
    for (owed += leak_share; owed >= 1; owed--) lose(chosen->leak_size);
    if (kept_count) kept[next_random() % (kept_count < 1 << 20 ? kept_count : 1 << 20)][0]++;
    for (int index = 0; index < 20; index++) free(blocks[index]);
    requests++;
}

/* Returns its length. What it takes beyond three times the `usual` is a stall. */
static uint64_t batch(double leak_share, uint64_t usual) {
    uint64_t began = now();
    for (int request = 0; request < BATCH; request++) serve(leak_share);
    uint64_t length = now() - began;
    if (usual && length > 3 * usual) stalled += length - usual;
    return length;
}

static void *answer(void *unused) {
    for (;;) checkpoint("%lu %lu %lu", requests, leaked, stalled);
    return unused;
}

int main(int argc, char **argv) {
    for (size_t index = 0; index < sizeof CASES / sizeof *CASES; index++)
        if (!strcmp(argv[1], CASES[index].name)) chosen = &CASES[index];
    CHECK(chosen);
    memset(kept, 0, sizeof kept);
    for (size_t entry = 0; entry < ENTRIES; entry++) remember(entry);
    uint64_t usual = UINT64_MAX;
    for (int round = 0; round < 1000; round++) {
        uint64_t length = batch(0, 0);
        if (length < usual) usual = length;
    }
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, answer, NULL));
    double leak_share = chosen->leak_size ? 1.2e-3 * usual / BATCH / chosen->leak_size : 0;
    for (;;) batch(leak_share, usual);
}
