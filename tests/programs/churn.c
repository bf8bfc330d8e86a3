/* Keeps argv[1] threads allocating, with argv[2] microseconds between blocks. Each step waits for
 * every thread to get on, then says whether the allocator's code has a breakpoint in it.
 * With a third argument, the threads start only at the first step. */
#include "subject.h"
#include <pthread.h>

#define PROLOGUE 64

static long rest;
static struct {
    _Alignas(64) volatile unsigned long rounds;
} progress[64];

static void *churn(void *index) {
    for (unsigned long round = 0;; round++) {
        size_t size = 8 + round % 200;
        unsigned char *block = keep(malloc(size));
        memset(block, round, size);
        block = keep(realloc(block, 2 * size));
        CHECK(block[size - 1] == (unsigned char)round);
        free(block);
        progress[(long)index].rounds = round;
        if (rest) usleep(rest);
    }
    return NULL;
}

int main(int argc, char **argv) {
    CHECK(argc >= 3);
    long threads = atol(argv[1]);
    rest = atol(argv[2]);
    char original[2][PROLOGUE];
    void *code[2] = {keep(malloc), keep(free)};
    for (int i = 0; i < 2; i++) memcpy(original[i], code[i], PROLOGUE);
    if (argc > 3) checkpoint("idle");
    pthread_t thread;
    for (long i = 0; i < threads; i++) CHECK(!pthread_create(&thread, NULL, churn, (void *)i));
    for (;;) {
        for (long i = 0; i < threads; i++)
            for (unsigned long seen = progress[i].rounds; progress[i].rounds < seen + 2;) usleep(500);
        int probed = memcmp(original[0], code[0], PROLOGUE) || memcmp(original[1], code[1], PROLOGUE);
        checkpoint(probed ? "probed" : "clean");
    }
}
