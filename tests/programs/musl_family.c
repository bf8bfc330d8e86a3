/* musl's malloc family. Each checkpoint gives the live bytes and blocks, the calls and the bytes asked for. */
#include "subject.h"
#include <malloc.h>

static void *blocks[16];
static size_t live, count, calls, asked;

static void kept(size_t size, void *block) {
    CHECK(blocks[count++] = keep(block));
    live += size, asked += size, calls++;
}

static void tell(void) { checkpoint("%zu %zu %zu %zu", live, count, calls, asked); }

int main(void) {
    tell();
    const size_t sizes[] = {100, 104, 300000, 3 * MIB, 50};
    for (int i = 0; i < 5; i++) {
        live = count = 0;
        kept(sizes[i], realloc(blocks[0], sizes[i]));
    }
    /* Unlike glibc's, this realloc returns a block of no bytes. */
    live = count = 0;
    kept(0, realloc(blocks[0], 0));
    void *aligned;
    kept(77, calloc(7, 11));
    kept(221, reallocarray(NULL, 13, 17));
    kept(1001, posix_memalign(&aligned, 256, 1001) ? NULL : aligned);
    kept(4160, aligned_alloc(64, 4160));
    kept(8009, memalign(128, 8009));
    kept(16001, valloc(16001));
    kept(6, strdup("owner"));
    tell();
    while (count) free(blocks[--count]);
    live = 0;
    tell();
}
