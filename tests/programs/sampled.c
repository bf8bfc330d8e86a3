/* At each step, argv[1] times over: keeps a block of argv[2] bytes, then one of argv[3] if given. */
#include "subject.h"

__attribute__((noipa)) static void first(size_t size) { CHECK(keep(malloc(size))); }
__attribute__((noipa)) static void second(size_t size) { CHECK(keep(malloc(size))); }

int main(int argc, char **argv) {
    CHECK(argc >= 3);
    for (;;) {
        checkpoint("ready");
        for (long left = atol(argv[1]); left > 0; left--) {
            first(atol(argv[2]));
            if (argc > 3) second(atol(argv[3]));
        }
    }
}
