/* A seeded mix of every mapping call, failing ones too. Usage: random_mappings SEED MAPPER, where
 * MAPPER is a build of mapper.c. After three rounds in one thread comes one in two threads at once. */
#include "subject.h"
#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/shm.h>

#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)
#define WRITABLE (PROT_READ | PROT_WRITE)
/* Enough mappings for the kernel's tree to have three levels. */
#define SLOTS 600
#define CALLS 2500

struct slot {
    char *start;
    size_t size;
    int is_segment;
};

struct worker {
    unsigned seed;
    struct slot slots[SLOTS];
};

static void *(*map_raw)(void *, size_t);
static int file;

static size_t below(struct worker *worker, size_t limit) { return rand_r(&worker->seed) % limit; }

static int any_access(struct worker *worker) {
    return (int[]){PROT_NONE, PROT_READ, WRITABLE, WRITABLE}[below(worker, 4)];
}

static size_t any_size(struct worker *worker) {
    /* The kernel aligns the larger ones for huge pages. */
    return below(worker, 10) ? (1 + below(worker, 24)) * PAGE : (1 + below(worker, 2)) * 2 * MIB;
}

static void fill(struct worker *worker, struct slot *slot) {
    size_t size = any_size(worker);
    int access = any_access(worker), kind = below(worker, 8);
    char *start;
    if (kind == 0) {
        int segment = shmget(IPC_PRIVATE, size, 0600);
        start = shmat(segment, NULL, 0);
        CHECK(!shmctl(segment, IPC_RMID, NULL));
    } else if (kind == 1) {
        start = mmap(NULL, size, access, MAP_PRIVATE, file, 0);
    } else if (kind == 2) {
        start = map_raw(NULL, size);
    } else {
        /* The place that the slot last had may be free or not. */
        start = mmap(kind == 3 ? slot->start : NULL, size - below(worker, 2), access, ANONYMOUS, -1, 0);
    }
    CHECK(start != MAP_FAILED);
    *slot = (struct slot){start, size, kind == 0};
}

/* Makes the slot one mapping, as mremap wants. */
static void level(struct slot *slot) {
    CHECK(mmap(slot->start, slot->size, WRITABLE, ANONYMOUS | MAP_FIXED, -1, 0) == slot->start);
}

static void remap(struct worker *worker, struct slot *slot) {
    size_t size = any_size(worker);
    struct slot *other = &worker->slots[below(worker, SLOTS)];
    int kind = below(worker, 4);
    level(slot);
    char *start;
    if (kind == 0 && other != slot && other->size && !other->is_segment) {
        size = other->size, other->size = 0;
        start = mremap(slot->start, slot->size, size, MREMAP_MAYMOVE | MREMAP_FIXED, other->start);
        CHECK(start == other->start);
    } else if (kind == 1 && !other->size) {
        start = mremap(slot->start, slot->size, slot->size, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, NULL);
        CHECK(start != MAP_FAILED);
        *other = (struct slot){start, slot->size, 0};
        return;
    } else {
        start = mremap(slot->start, slot->size, size, kind == 2 ? 0 : MREMAP_MAYMOVE);
    }
    if (start != MAP_FAILED) *slot = (struct slot){start, size, 0};
}

static void fail(struct slot *slot) {
    CHECK(munmap(slot->start + 1, PAGE));
    CHECK(shmdt(slot->start));
    CHECK(mmap(slot->start, PAGE, WRITABLE, ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == MAP_FAILED);
    /* Standard input is a pipe. */
    CHECK(mmap(slot->start, PAGE, PROT_READ, MAP_PRIVATE | MAP_FIXED, 0, 0) == MAP_FAILED);
    CHECK(mmap(NULL, (size_t)1 << 60, PROT_NONE, ANONYMOUS, -1, 0) == MAP_FAILED);
    CHECK(mremap(slot->start, PAGE, (size_t)1 << 60, MREMAP_MAYMOVE) == MAP_FAILED);
    CHECK(mprotect((void *)PAGE, PAGE, WRITABLE));
}

static void change(struct worker *worker, struct slot *slot) {
    size_t pages = slot->size / PAGE, skipped = below(worker, pages);
    size_t size = (1 + below(worker, pages - skipped)) * PAGE;
    char *part = slot->start + skipped * PAGE;
    int access = any_access(worker);
    switch (below(worker, 9)) {
    case 0: CHECK(!munmap(slot->start, slot->size)), slot->size = 0; break;
    case 1: CHECK(!munmap(slot->start, size)), slot->start += size, slot->size -= size; break;
    case 2: CHECK(mmap(part, size, access, ANONYMOUS | MAP_FIXED, -1, 0) == part); break;
    case 3: CHECK(mmap(part, size, access, MAP_PRIVATE | MAP_FIXED, file, 0) == part); break;
    case 4: fail(slot); break;
    case 5:
    case 6: remap(worker, slot); break;
    default: CHECK(!mprotect(part, size, access));
    }
}

static void *work(void *argument) {
    struct worker *worker = argument;
    for (int call = 0; call < CALLS; call++) {
        struct slot *slot = &worker->slots[below(worker, SLOTS)];
        if (!slot->size) fill(worker, slot);
        else if (slot->is_segment) CHECK(!shmdt(slot->start)), slot->size = 0;
        else change(worker, slot);
    }
    return NULL;
}

int main(int argc, char **argv) {
    static struct worker workers[2];
    CHECK(argc == 3);
    workers[0].seed = atoi(argv[1]), workers[1].seed = ~workers[0].seed;
    map_raw = dlsym(dlopen(argv[2], RTLD_NOW), "map_raw");
    file = fileno(tmpfile());
    checkpoint("ready");
    for (int round = 0; round < 3; round++) {
        work(&workers[0]);
        CHECK(sbrk(5 * MIB) != (void *)-1 && sbrk(-2 * MIB) != (void *)-1);
        checkpoint("alone");
    }
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, work, &workers[1]));
    work(&workers[0]);
    CHECK(!pthread_join(thread, NULL));
    checkpoint("together");
}
