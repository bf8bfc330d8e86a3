// Call sites of every shape; argv[1] names the case. Each block has a size of its own.
#include "subject.h"
#include <alloca.h>
#include <csignal>
#include <dlfcn.h>
#include <map>
#include <string>
#include <sys/mman.h>
#include <thread>
#include <vector>

#define OWN_FRAME __attribute__((noipa))

namespace cache {
struct Table {
    __attribute__((always_inline)) void *slot(size_t size) {
        return keep(malloc(size)); // the inlined call
    }
    OWN_FRAME void grow(size_t size) {
        keep(slot(size)); // the outer call
    }
};
} // namespace cache

OWN_FRAME static void hidden() { keep(malloc(1002)); }

OWN_FRAME static void map_pages() {
    keep(mmap(nullptr, 7 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

static void named() {
    cache::Table table;
    for (volatile int i = 0; i < 3; i = i + 1) table.grow(1001);
    hidden();
    map_pages();
}

OWN_FRAME static void *descend(int depth, size_t size) {
    return keep(depth ? descend(depth - 1, size) : malloc(size));
}

OWN_FRAME static void realigned(size_t extra) {
    alignas(64) char wide[64];
    keep(wide), keep(alloca(extra)), keep(malloc(2004));
}

OWN_FRAME static void on_signal(int) { keep(malloc(2005)); }

OWN_FRAME static int compare(const void *, const void *) { return !keep(malloc(2006)); }

static void shapes() {
    descend(100, 2001);
    descend(5000, 2002);
    std::thread([] { descend(0, 2003); }).join();
    realigned(100);
    signal(SIGUSR1, on_signal), raise(SIGUSR1);
    int pair[2] = {};
    qsort(pair, 2, sizeof pair[0], compare);
}

static void containers() {
    auto work = [] {
        std::map<std::string, std::vector<int>> index;
        for (int i = 0; i < 20000; i++) index["a key on the heap " + std::to_string(i % 999)].push_back(i);
    };
    std::thread other(work);
    work(), other.join();
}

// Two calls to each level give each of the 2^depth blocks a stack of its own.
static void *leaves[1 << 10], **next_leaf = leaves;
OWN_FRAME static void branch(int depth) {
    if (!depth) return void(*next_leaf++ = keep(malloc(10)));
    branch(depth - 1), keep(nullptr), branch(depth - 1), keep(nullptr);
}

static void many_sites() {
    checkpoint("ready");
    branch(10);
    checkpoint("full");
    for (void *leaf : leaves) free(leaf);
}

static char **libraries;

// The second library is likely to be loaded where the first one was.
static void unloaded() {
    for (char **path = libraries; *path; path++) {
        void *library = dlopen(*path, RTLD_NOW);
        CHECK(library);
        reinterpret_cast<void (*)()>(dlsym(library, "keep_blocks"))();
        CHECK(!dlclose(library));
    }
}

// Generated code with a frame pointer, which calls its second argument with its first.
static void generated() {
    const unsigned char code[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd6, 0x5d, 0xc3};
    void *page = mmap(nullptr, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(page != MAP_FAILED && !mprotect(memcpy(page, code, sizeof code), PAGE, PROT_READ | PROT_EXEC));
    checkpoint("%zx %zx", reinterpret_cast<size_t>(page), sizeof code);
    keep(reinterpret_cast<void *(*)(size_t, void *(*)(size_t))>(page)(3001, malloc));
}

int main(int argc, char **argv) {
    CHECK(argc >= 2);
    libraries = argv + 2;
    CASE(named);
    CASE(shapes);
    CASE(containers);
    CASE(many_sites);
    CASE(unloaded);
    CASE(generated);
    checkpoint("done");
}
