// Asks `new` for an impossible size, then keeps 3 blocks of 1 MiB.
#include "subject.h"
#include <new>

int main() {
    checkpoint("ready");
    volatile size_t impossible = size_t{1} << 60;
    int caught = 0;
    for (int i = 0; i < 100; i++) {
        try {
            keep(i % 2 ? operator new(impossible) : operator new[](impossible));
        } catch (const std::bad_alloc &) {
            caught++;
        }
    }
    checkpoint("caught %d", caught);
    for (int i = 0; i < 3; i++) keep(new char[MIB]);
    checkpoint("done");
}
