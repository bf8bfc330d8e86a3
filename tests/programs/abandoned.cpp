// Calls of `new` that never return, followed by ordinary ones from deeper in the stack. The deeper
// frame is never written, so the abandoned call's return address still lies in it.
#include "subject.h"
#include <csetjmp>
#include <new>

static std::jmp_buf escape;

template <size_t Bytes, class Work> __attribute__((noinline)) static void below(Work work) {
    char unwritten[Bytes];
    keep(unwritten);
    work();
    keep(unwritten);
}

static void ask_too_much() { keep(operator new((size_t)keep((void *)(1UL << 59)))); }

static void keep_blocks() {
    for (int i = 0; i < 500; i++) keep(operator new(7000));
}

int main() {
    checkpoint("ready");
    try {
        below<10000>(ask_too_much);
    } catch (std::bad_alloc &) {
    }
    below<90000>(keep_blocks);

    std::set_new_handler([] { std::longjmp(escape, 1); });
    if (!setjmp(escape)) below<300>(ask_too_much);
    below<2000>(keep_blocks);
    checkpoint("kept");
}
