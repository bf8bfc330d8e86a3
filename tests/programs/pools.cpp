// Pool allocators and layered callers for the rules suite; argv[1] names the case.
#include "subject.h"
#include <apr_pools.h>
#include <stdexcept>
#include <sys/mman.h>

#define OWN_FRAME __attribute__((noipa))

static void apr() {
    apr_pool_t *lasting, *request, *child;
    CHECK(!apr_initialize() && !apr_pool_create(&lasting, nullptr) && !apr_pool_create(&request, nullptr));
    CHECK(!apr_pool_create(&child, request));
    checkpoint("ready");
    for (int i = 0; i < 100; i++) keep(apr_palloc(lasting, 1000));
    for (int i = 0; i < 200; i++) keep(apr_palloc(request, 30000));
    for (int i = 0; i < 300; i++) keep(apr_palloc(child, 7));
    checkpoint("filled");
    apr_pool_clear(request);
    checkpoint("cleared");
    apr_pool_destroy(lasting);
}

class Bump {
    char *const start = static_cast<char *>(malloc(MIB));
    size_t used = 0;

  public:
    OWN_FRAME void *take(size_t size) {
        if (size > MIB - used) throw std::length_error("the pool is full");
        used += size;
        return start + used - size;
    }
    OWN_FRAME void give(void *block) { keep(block); }
    OWN_FRAME void clear() { used = 0; }
};

// Its result comes from another file, by a tail call.
extern "C" OWN_FRAME void *take_elsewhere(const char *text, size_t size) { return strndup(text, size); }

OWN_FRAME static void *take_deeper(Bump &pool, size_t size) { return keep(pool.take(size)); }

static void throwing() {
    checkpoint("ready");
    Bump pool;
    int caught = 0;
    for (int i = 0; i < 50; i++) {
        try {
            pool.take(2 * MIB);
        } catch (const std::length_error &) {
            caught++;
        }
        void *block = take_deeper(pool, 1000);
        if (i % 5 == 0) pool.give(block);
    }
    free(keep(take_elsewhere("text", 2)));
    checkpoint("caught %d", caught);
    pool.clear();
    pool.take(8);
}

namespace parser {
OWN_FRAME void *node(size_t size) { return keep(malloc(size)); }
} // namespace parser

OWN_FRAME static void *helper(size_t size) { return keep(malloc(size)); }

extern "C" void keep_blocks();

extern "C" OWN_FRAME void serve_request() {
    parser::node(100);
    helper(2000);
    free(helper(30 * MIB));
    keep(mmap(nullptr, 5 * MIB, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    keep_blocks();
    keep(nullptr);
}

static void layers() {
    checkpoint("ready");
    serve_request();
    helper(7);
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    CASE(apr);
    CASE(throwing);
    CASE(layers);
    checkpoint("done");
}
