/* Signal handlers that allocate while their thread may be inside malloc.
 *
 * That is sound here: glibc serves each size from its own list in the thread's cache, and the
 * handlers and the interrupted loop never use the same size. Each case prints how many blocks its
 * handler and its loop allocated. */
#include "subject.h"
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/time.h>

enum { ROUNDS = 2000, LOOP_SIZE = 24, HANDLER_SIZE = 600, STACK_SIZE = 1 << 18 };

static atomic_int handled;

__attribute__((noinline)) static void in_handler(int signal) {
    (void)signal;
    if (handled == ROUNDS) return;
    free(keep(malloc(HANDLER_SIZE)));
    handled++;
}

static void set_alarms(int how) {
    sigset_t alarms;
    sigemptyset(&alarms);
    sigaddset(&alarms, SIGALRM);
    CHECK(!pthread_sigmask(how, &alarms, NULL));
}

static void *interrupted_loop(void *signal_stack) {
    stack_t stack = {.ss_sp = signal_stack, .ss_size = STACK_SIZE};
    if (signal_stack) CHECK(!sigaltstack(&stack, NULL));
    free(keep(malloc(LOOP_SIZE)));
    free(keep(malloc(HANDLER_SIZE)));
    checkpoint("ready");
    /* The next alarm is set only once the last was handled, so that a slow machine still makes progress. */
    set_alarms(SIG_UNBLOCK);
    long loops = 0;
    for (int seen = -1; handled < ROUNDS; loops++) {
        if (seen != handled) {
            seen = handled;
            setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 100}}, NULL);
        }
        free(keep(malloc(LOOP_SIZE)));
    }
    set_alarms(SIG_BLOCK);
    checkpoint("%d %ld", ROUNDS, loops);
    return NULL;
}

/* Runs the loop on a thread whose stack is part `thread_part` of a mapping in two parts. */
static void run(int thread_part, int has_signal_stack) {
    char *stacks =
        mmap(NULL, 2 * STACK_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct sigaction action = {.sa_handler = in_handler, .sa_flags = SA_ONSTACK | SA_RESTART};
    pthread_attr_t attributes;
    pthread_t thread;
    CHECK(stacks != MAP_FAILED && !sigaction(SIGALRM, &action, NULL));
    set_alarms(SIG_BLOCK);
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, stacks + thread_part * STACK_SIZE, STACK_SIZE);
    char *signal_stack = has_signal_stack ? stacks + !thread_part * STACK_SIZE : NULL;
    CHECK(!pthread_create(&thread, &attributes, interrupted_loop, signal_stack));
    pthread_join(thread, NULL);
}

static void same_stack(void) { run(0, 0); }
static void stack_above(void) { run(0, 1); }
static void stack_below(void) { run(1, 1); }

int main(int argc, char **argv) {
    CHECK(argc == 2);
    CASE(same_stack);
    CASE(stack_above);
    CASE(stack_below);
}
