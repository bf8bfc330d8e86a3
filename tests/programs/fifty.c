/* Keeps 50 blocks of 1 MiB and releases 10 more, through the allocator whose names start with PREFIX.
   With LOADS, it uses the allocator of that library instead. With an argument, it waits to be attached. */
#include "subject.h"
#include <dlfcn.h>

#define JOIN(prefix, name) prefix##name
#define NAMED(prefix, name) JOIN(prefix, name)

void *NAMED(PREFIX, malloc)(size_t);
void NAMED(PREFIX, free)(void *);

int main(int argc, char **argv) {
    void *(*get)(size_t) = NAMED(PREFIX, malloc);
    void (*release)(void *) = NAMED(PREFIX, free);
    int attached = argc > 1 && argv[1];
    if (attached) checkpoint("ready");
#ifdef LOADS
    void *library = dlopen(LOADS, RTLD_NOW);
    CHECK(library && (get = dlsym(library, "malloc")) && (release = dlsym(library, "free")));
    if (attached) checkpoint("loaded");
#endif
    for (int i = 0; i < 60; i++) {
        void *block = keep(get(MIB));
        CHECK(block);
        if (i % 6 == 0) release(block);
    }
    checkpoint("done");
}
