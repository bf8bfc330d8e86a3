/* At each step, argv[1] threads make argv[2] malloc and free pairs each, 16 frames deep. */
#include "subject.h"
#include <pthread.h>

static pthread_barrier_t barrier;
static long pairs;

/* Each level is a function of its own, with an unwind row of its own. */
#define FRAME(name, inner) \
    __attribute__((noipa)) static void *name(void) { return keep(inner()); }

__attribute__((noipa)) static void *frame1(void) {
    for (long i = 0; i < pairs; i++) free(keep(malloc(16 + i % 16 * 16)));
    return NULL;
}
FRAME(frame2, frame1)
FRAME(frame3, frame2)
FRAME(frame4, frame3)
FRAME(frame5, frame4)
FRAME(frame6, frame5)
FRAME(frame7, frame6)
FRAME(frame8, frame7)
FRAME(frame9, frame8)
FRAME(frame10, frame9)
FRAME(frame11, frame10)
FRAME(frame12, frame11)
FRAME(frame13, frame12)

/* With this, start_thread and clone, the stack has 16 frames. */
static void *worker(void *unused) {
    for (;;) {
        pthread_barrier_wait(&barrier);
        frame13();
        pthread_barrier_wait(&barrier);
    }
    return unused;
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    int threads = atoi(argv[1]);
    pairs = atol(argv[2]);
    pthread_t thread;
    pthread_barrier_init(&barrier, NULL, threads + 1);
    while (threads--) CHECK(!pthread_create(&thread, NULL, worker, NULL));
    for (;;) {
        checkpoint("resting");
        pthread_barrier_wait(&barrier);
        pthread_barrier_wait(&barrier);
    }
}
