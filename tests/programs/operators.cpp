// Every way to get and release a block from C++. Keeps 20 blocks of 1 MiB; checkpoints give the calls.
#include "subject.h"
#include <initializer_list>
#include <new>

extern "C" {
__attribute__((weak)) void *mallocx(size_t, int);
__attribute__((weak)) void *rallocx(void *, size_t, int);
__attribute__((weak)) size_t xallocx(void *, size_t, size_t, int);
__attribute__((weak)) void dallocx(void *, int);
__attribute__((weak)) void sdallocx(void *, size_t, int);
}

static int calls;

static void *got(void *block) {
    CHECK(block);
    calls++;
    return keep(block);
}

static void get_and_release(size_t size) {
    const std::align_val_t wide{256};
    operator delete(got(operator new(size)));
    operator delete(got(operator new(size)), size);
    operator delete[](got(operator new[](size)));
    operator delete[](got(operator new[](size)), size);
    operator delete(got(operator new(size, std::nothrow)), std::nothrow);
    operator delete[](got(operator new[](size, std::nothrow)), std::nothrow);
    operator delete(got(operator new(size, wide)), wide);
    operator delete[](got(operator new[](size, wide)), size, wide);
    operator delete(got(operator new(size, wide, std::nothrow)), size, wide);
    operator delete[](got(operator new[](size, wide, std::nothrow)), wide, std::nothrow);
    free(got(realloc(got(calloc(size, 2)), 3 * size)));
    if (mallocx) {
        sdallocx(got(mallocx(size, 0)), size, 0);
        void *block = got(rallocx(got(mallocx(size, 0)), 2 * size, 0));
        CHECK(xallocx(block, size_t{1} << 50, 0, 0) < size_t{1} << 50);
        dallocx(block, 0);
    }
}

int main() {
    checkpoint("0");
    // Enough of each size to drain the thread's cache, so that the slow paths run too.
    static void *small[3000];
    for (void *&block : small) block = got(operator new(48));
    for (void *block : small) operator delete(block, 48);
    for (int round = 0; round < 20; round++) {
        for (size_t size : {256, 2048, 65536, 1 << 20}) get_and_release(size);
        got(new char[MIB]);
    }
    checkpoint("%d", calls);
}
