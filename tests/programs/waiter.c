/* Has no signal handler, and waits in calls that a signal would cut short. */
#include "subject.h"
#include <errno.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/time.h>

/* A child that sends signals which are ignored by default, until its parent is gone. */
static void send_ignored_signals(void) {
    pid_t parent = getpid();
    if (fork()) return;
    const int signals[] = {SIGCHLD, SIGWINCH, SIGURG, SIGCONT};
    for (int i = 0; getppid() == parent; i++) {
        kill(parent, signals[i % 4]);
        usleep(10000);
    }
    _exit(0);
}

/* Each must time out, however many signals come. */
static void timeouts(void) {
    struct epoll_event event;
    struct timespec time = {.tv_nsec = 100000000};
    sigset_t unsent;
    sigemptyset(&unsent);
    sigaddset(&unsent, SIGUSR2);
    send_ignored_signals();
    alarm(30);
    CHECK(epoll_wait(epoll_create1(0), &event, 1, 100) == 0);
    CHECK(sigtimedwait(&unsent, NULL, &time) == -1 && errno == EAGAIN);
}

/* One child exits during the wait, and another then writes. */
static void child_exits(void) {
    int ends[2];
    struct timeval time = {.tv_sec = 1000};
    struct epoll_event event = {.events = EPOLLIN};
    char byte;
    CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    CHECK(!setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &time, sizeof time));
    int poller = epoll_create1(0);
    CHECK(!epoll_ctl(poller, EPOLL_CTL_ADD, ends[0], &event));
    for (int with_epoll = 0; with_epoll < 2; with_epoll++) {
        if (!fork()) usleep(100000), _exit(0);
        if (!fork()) usleep(300000), _exit(write(ends[1], "x", 1));
        CHECK(!with_epoll || epoll_wait(poller, &event, 1, -1) == 1);
        CHECK(read(ends[0], &byte, 1) == 1);
    }
}

static void on_alarm(int signal) {}

/* A signal with a handler still interrupts, even one that asks for restarts. */
static void handled(void) {
    struct epoll_event event;
    struct sigaction action = {.sa_handler = on_alarm, .sa_flags = SA_RESTART};
    CHECK(!sigaction(SIGALRM, &action, NULL));
    ualarm(50000, 50000);
    CHECK(epoll_wait(epoll_create1(0), &event, 1, -1) == -1 && errno == EINTR);
}

int main(int count, char **argv) {
    CASE(timeouts);
    CASE(child_exits);
    CASE(handled);
}
