/* Memory that a resident size does not show. argv[1] names a case; the cases that grow do so by
 * STEP at each checkpoint. */
#include "subject.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>

#define STEP (16 * MIB)

static char *touched(size_t bytes, int flags) {
    char *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0);
    CHECK(pages != MAP_FAILED);
    for (size_t at = 0; at < bytes; at += PAGE) pages[at] = 1;
    return keep(pages);
}

static void append(int file) {
    static const char zeros[64 * KIB];
    for (size_t done = 0; done < STEP; done += sizeof zeros) CHECK(write(file, zeros, sizeof zeros) > 0);
}

static void heap(void) { touched(STEP, MAP_PRIVATE); }

static void swap(void) {
    for (size_t done = 0; done < STEP; done += MIB) CHECK(!madvise(touched(MIB, MAP_PRIVATE), MIB, MADV_PAGEOUT));
}

static void hugetlb(void) { touched(STEP, MAP_PRIVATE | MAP_HUGETLB); }

static void hugetlb_200(void) { touched(200 * MIB - PAGE, MAP_PRIVATE | MAP_HUGETLB); }

static void tmpfs(void) {
    int file = open(getenv("FILE"), O_WRONLY | O_CREAT | O_APPEND, 0600);
    append(file);
    close(file);
}

static void memfd(void) { append(memfd_create("secret-frames", 0)); }

/* A memfd that grows by 2 MiB a second by the clock, however slow the machine. It has no checkpoint. */
static void trickle(void) {
    int file = memfd_create("secret-log", 0);
    struct timespec start, now;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (;;) {
        usleep(100000);
        clock_gettime(CLOCK_MONOTONIC, &now);
        long millis = (now.tv_sec - start.tv_sec) * 1000 + (now.tv_nsec - start.tv_nsec) / 1000000;
        CHECK(!fallocate(file, 0, 0, millis * 2 * KIB));
    }
}

/* A block device's pages stay cached while it is open. */
static void page_cache(void) {
    static char buffer[64 * KIB];
    int disk = open(getenv("FILE"), O_RDONLY);
    for (size_t done = 0; done < STEP; done += sizeof buffer) CHECK(read(disk, buffer, sizeof buffer) > 0);
}

/* sysfs remembers each name that it did not find: about 450 bytes for a long one. */
static void dentries(void) {
    static size_t number;
    char path[256];
    for (size_t done = 0; done < STEP; done += 450) {
        snprintf(path, sizeof path, "/sys/%0200zu", number++);
        CHECK(access(path, F_OK) != 0);
    }
}

/* Loopback connections whose data is never read. */
static void sockets(void) {
    static const char zeros[64 * KIB];
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(!bind(listener, (void *)&address, length) && !listen(listener, 1));
    CHECK(!getsockname(listener, (void *)&address, &length));
    for (ssize_t done = 0, sent; done < (ssize_t)STEP;) {
        int client = socket(AF_INET, SOCK_STREAM, 0);
        CHECK(!connect(client, (void *)&address, length) && accept(listener, NULL, NULL) >= 0);
        while (done < (ssize_t)STEP && (sent = send(client, zeros, sizeof zeros, MSG_DONTWAIT)) > 0) done += sent;
    }
}

/* Its two mappings merge in /proc, though malloc made one and the program the other. */
static void lazy(void) {
    CHECK(!prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0));
    memset(keep(malloc(2 * STEP)), 1, 2 * STEP);
    CHECK(!madvise(touched(STEP, MAP_PRIVATE), STEP, MADV_FREE));
}

/* One byte in each huge page. */
static void sparse(void) {
    char *pages = mmap(NULL, 4 * STEP, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(pages, 4 * STEP, MADV_HUGEPAGE);
    for (size_t at = 0; at < 4 * STEP; at += 2 * MIB) pages[at] = 1;
}

static void *finish(void *id) {
    __atomic_store_n((long *)id, syscall(SYS_gettid), __ATOMIC_RELEASE);
    return NULL;
}

/* Threads that have finished and are never joined; every other one has no guard. */
static void unjoined(void) {
    for (int index = 0; index < 8; index++) {
        pthread_attr_t attributes;
        pthread_t thread;
        long id = 0;
        pthread_attr_init(&attributes);
        pthread_attr_setstacksize(&attributes, 4 * MIB);
        pthread_attr_setguardsize(&attributes, index % 2 * PAGE);
        CHECK(!pthread_create(&thread, &attributes, finish, &id));
        while (!__atomic_load_n(&id, __ATOMIC_ACQUIRE) || !syscall(SYS_tgkill, getpid(), id, 0)) sched_yield();
    }
}

/* The worker takes over the checkpoints, and writes to half of what it shares with its parent. */
static void forked(char *title) {
    CHECK(!prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0));
    char *inherited = touched(4 * STEP, MAP_PRIVATE), *shared = touched(STEP, MAP_SHARED);
    if (fork())
        for (;;) pause();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    strncpy(title, "worker: secret", strlen(title));
    for (size_t at = 0; at < STEP; at += PAGE) shared[at]++;
    checkpoint("%d", getpid());
    for (size_t at = 0; at < 2 * STEP; at += PAGE) inherited[at]++;
    for (;;) checkpoint("unshared");
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    if (!strcmp(argv[1], "forked")) forked(argv[0]);
    for (;;) {
        checkpoint("waiting");
        CASE(heap), CASE(swap), CASE(hugetlb), CASE(hugetlb_200), CASE(tmpfs), CASE(memfd);
        CASE(page_cache), CASE(dentries), CASE(sockets), CASE(lazy), CASE(sparse), CASE(unjoined);
        CASE(trickle);
    }
}
