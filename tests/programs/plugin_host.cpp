// Loads builds of keeper.cpp: "call" loads them before the attach and calls them after it, and
// "load" only loads them, after it.
#include "subject.h"
#include <dlfcn.h>
#include <vector>

int main(int argc, char **argv) {
    bool call = !strcmp(argv[1], "call");
    std::vector<void *> libraries;
    libraries.reserve(argc);
    if (!call) checkpoint("ready");
    for (int i = 2; i < argc; i++) {
        libraries.push_back(dlopen(argv[i], RTLD_NOW));
        CHECK(libraries.back());
    }
    if (call) {
        checkpoint("ready");
        for (void *library : libraries) ((void (*)())dlsym(library, "keep_blocks"))();
    }
    checkpoint("done");
}
