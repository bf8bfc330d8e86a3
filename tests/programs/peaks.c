/* A peak that passes: its memory goes back to the system in `spike`, and stays in `retention`. */
#include "subject.h"
#include "pace.h"

static void *blocks[64 * KIB];

__attribute__((noipa)) static void run_query(size_t count, size_t size) {
    for (size_t i = 0; i < count; i++) blocks[i] = keep(memset(malloc(size), 1, size));
}

static void spike(void) {
    run_query(64, MIB);
    for (size_t i = 0; i < 64; i++) free(blocks[i]);
}

static void retention(void) {
    run_query(64 * KIB, KIB);
    for (size_t i = 1; i <= 64 * KIB; i++)
        if (i % 64) free(blocks[i - 1]);
}

/* Fills an allocator's first arena, which was mapped before the attach. */
static void leak(void) {
    for (size_t i = 0; i < (getenv("LAUNCHED") ? 300 : 10000); i++) {
        run_query(1, 48 * KIB);
        pace(10);
    }
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    free(keep(malloc(48 * KIB)));
    if (!getenv("LAUNCHED")) checkpoint("ready");
    CASE(spike), CASE(retention), CASE(leak);
    checkpoint("done");
}
