/* A service for the verdict scoreboard: `cases CASE EARLIER_STEPS`. It takes the earlier steps at once,
   waits to be attached to, then takes 50 steps a second. A `culprit:` comment marks each leak's line. */
#include "../subject.h"
#include "../pace.h"
#include <sys/mman.h>

#define SITE __attribute__((noipa)) static void
#define COUNT(array) (sizeof(array) / sizeof *(array))

static long step, attached_at;

static void *filled(void *block, size_t size) { return keep(memset(block, 1, size)); }

SITE serve_request(void) {
    void *scratch[8];
    for (size_t i = 0; i < COUNT(scratch); i++) {
        size_t size = 16 + rand() % (8 * KIB);
        scratch[i] = filled(malloc(size), size);
    }
    for (size_t i = 0; i < COUNT(scratch); i++) free(scratch[i]);
}

/* It takes a minute to replace every entry. */
SITE full_cache(void) {
    static void *entries[3000];
    for (long i = step; i <= step || !entries[i % COUNT(entries)]; i++) {
        size_t size = 8 * KIB + rand() % (8 * KIB);
        free(entries[i % COUNT(entries)]);
        entries[i % COUNT(entries)] = filled(malloc(size), size);
    }
}

/* Buffers are added only when more are in use than ever before. */
SITE pool(void) {
    static void *buffers[8 * 64];
    static int size;
    int in_use = 0;
    for (int i = 0; i < 8; i++) in_use += rand() % 64;
    for (; size < in_use; size++) buffers[size] = filled(malloc(64 * KIB), 64 * KIB);
    keep(buffers);
}

SITE batches(void) {
    static void *batch[400];
    batch[step % COUNT(batch)] = filled(malloc(40 * KIB), 40 * KIB);
    if ((step + 1) % COUNT(batch) == 0)
        for (size_t i = 0; i < COUNT(batch); i++) free(batch[i]);
}

/* Entries are loaded on first use, and traffic has only just begun. */
SITE warm_up(void) {
    static void *entries[500];
    void **entry = &entries[rand() % COUNT(entries)];
    if (step >= attached_at && !*entry) *entry = filled(malloc(40 * KIB), 40 * KIB);
}

/* Its size is fixed at the start, and its pages become resident as it is first filled. */
SITE ring_buffer(void) {
    static char *ring;
    if (!ring) ring = malloc(8192 * 8 * KIB);
    filled(ring + step % 8192 * 8 * KIB, 8 * KIB);
}

SITE error_path(void) {
    char *reply = filled(malloc(20 * KIB), 20 * KIB); /* culprit: error_path */
    if (rand() % 10) free(reply);
}

SITE beside_cache(void) {
    full_cache();
    filled(malloc(6 * KIB), 6 * KIB); /* culprit: beside_cache */
}

SITE descend(int depth) {
    if (depth) descend(depth - 1);
    else filled(malloc(10 * KIB), 10 * KIB); /* culprit: many_stacks */
    keep(NULL);
}

SITE many_stacks(void) { descend(step / 12 % 150); }

SITE mappings(void) {
    if (step % 25) return;
    filled(mmap(NULL, 64 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 64 * PAGE); /* culprit: mappings */
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    srand(attached_at = atol(argv[2]));
    for (;; step++) {
        if (step == attached_at) checkpoint("ready");
        if (step >= attached_at) pace(20);
        serve_request();
        CASE(full_cache), CASE(pool), CASE(batches), CASE(warm_up), CASE(ring_buffer);
        CASE(error_path), CASE(beside_cache), CASE(many_stacks), CASE(mappings);
    }
}
