/* Threads, forks and execs; argv[1] names the case, and any command to exec follows. */
#include "subject.h"
#include <pthread.h>
#include <sys/wait.h>

static char **command;
static pthread_t main_thread;
static pthread_barrier_t barrier;

static void keep_blocks(int count, size_t size) {
    while (count--) CHECK(keep(malloc(size)));
}

static void start(void *(*routine)(void *)) {
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, routine, NULL));
}

static void *later_thread(void *unused) {
    for (;;) {
        pthread_barrier_wait(&barrier);
        keep_blocks(100, MIB);
        pthread_barrier_wait(&barrier);
    }
    return unused;
}

/* Keeps 150 MiB a round, on two threads. */
static void round_of_blocks(void) {
    pthread_barrier_wait(&barrier);
    keep_blocks(50, MIB);
    pthread_barrier_wait(&barrier);
}

static void *earlier_thread(void *unused) {
    checkpoint("ready");
    start(later_thread);
    round_of_blocks();
    checkpoint("with the main thread");
    CHECK(!pthread_cancel(main_thread) && !pthread_join(main_thread, NULL));
    for (;;) {
        checkpoint("without the main thread");
        round_of_blocks();
    }
    return unused;
}

static void main_thread_exits(void) {
    main_thread = pthread_self();
    pthread_barrier_init(&barrier, NULL, 2);
    start(earlier_thread);
    for (;;) pause();
}

static void *successor(void *predecessor) {
    CHECK(!pthread_join((pthread_t)predecessor, NULL));
    for (;;) {
        checkpoint("the last thread");
        keep_blocks(1, MIB);
    }
    return NULL;
}

static void *oldest_worker(void *unused) {
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, successor, (void *)pthread_self()));
    CHECK(!pthread_join(main_thread, NULL));
    checkpoint("without the main thread");
    return unused;
}

static void threads_end_in_turn(void) {
    main_thread = pthread_self();
    start(oldest_worker);
    pthread_exit(NULL);
}

static void exec(void) {
    checkpoint("ready");
    keep_blocks(1, 10 * MIB);
    checkpoint("kept");
    CHECK(!execv(command[0], command));
}

static void fork_child(int stepped) {
    void *block = keep(malloc(10 * MIB));
    int status;
    if (!fork()) {
        if (stepped) checkpoint("%d", getpid());
        free(block);
        keep_blocks(1, 5 * MIB);
        if (stepped) checkpoint("the child kept its block");
        if (command[0]) CHECK(!execv(command[0], command));
        _exit(0);
    }
    CHECK(wait(&status) > 0 && status == 0);
}

static void fork_at_once(void) { fork_child(0); }

static void fork_in_steps(void) {
    checkpoint("ready");
    fork_child(1);
}

/* 50 children keep a block each, then all exit. */
static void crowd(void) {
    int go[2], leave[2], done[2], status;
    char byte;
    CHECK(!pipe(go) && !pipe(leave) && !pipe(done));
    checkpoint("ready");
    for (int i = 0; i < 50; i++) {
        if (fork()) continue;
        close(go[1]), close(leave[1]);
        CHECK(read(go[0], &byte, 1) == 0);
        keep_blocks(20, 1000);
        CHECK(write(done[1], "", 1) == 1 && read(leave[0], &byte, 1) == 0);
        _exit(0);
    }
    checkpoint("forked");
    close(go[1]);
    for (int i = 0; i < 50; i++) CHECK(read(done[0], &byte, 1) == 1);
    checkpoint("allocated");
    close(leave[1]);
    for (int i = 0; i < 50; i++) CHECK(wait(&status) > 0 && status == 0);
}

int main(int argc, char **argv) {
    CHECK(argc >= 2);
    command = argv + 2;
    CASE(main_thread_exits);
    CASE(threads_end_in_turn);
    CASE(exec);
    CASE(fork_at_once);
    CASE(fork_in_steps);
    CASE(crowd);
    checkpoint("done");
}
