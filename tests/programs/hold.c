/* Keeps one more block of argv[1] bytes at each step. Its checkpoints give its pid. */
#include "subject.h"

int main(int argc, char **argv) {
    CHECK(argc == 2);
    for (;;) {
        checkpoint("%d", getpid());
        CHECK(keep(malloc(atol(argv[1]))));
    }
}
