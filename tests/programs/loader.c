/* Loads and unloads libraries, and other ways for a program to change under the tracer. */
#include "subject.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/wait.h>

static char **arguments;

__attribute__((noinline)) static void *load_and_call(const char *path) {
    void *library = dlopen(path, RTLD_NOW);
    CHECK(library);
    ((void (*)(void))dlsym(library, "keep_blocks"))();
    return keep(library);
}

/* LIBRARY...: loads and calls each, and keeps it. */
static void load_all(void) {
    for (char **path = arguments; *path; path++) load_and_call(*path);
}

/* LIBRARY: loads, calls and unloads it a hundred times. */
static void reload(void) {
    for (int i = 0; i < 100; i++) CHECK(!dlclose(load_and_call(arguments[0])));
}

/* PATH BUILD...: writes each build over the same file, then loads, calls and unloads that. */
static void overwrite(void) {
    for (char **build = arguments + 1; *build; build++) {
        int from = open(*build, O_RDONLY), to = open(arguments[0], O_WRONLY | O_CREAT | O_TRUNC, 0700);
        CHECK(sendfile(to, from, NULL, 64 * MIB) > 0 && !close(from) && !close(to));
        CHECK(!dlclose(load_and_call(arguments[0])));
    }
}

/* PROGRAM: holds 15 MiB, then becomes that. */
static void hold_then_exec(void) {
    keep(malloc(15 * MIB));
    execv(arguments[0], arguments);
    CHECK(!"exec");
}

/* PROGRAM ARGUMENT...: has that for a child. */
static void with_child(void) {
    if (!vfork()) _exit(execv(arguments[0], arguments));
    checkpoint("started");
}

static void free_earlier(void) {
    void *blocks[30];
    for (int i = 0; i < 30; i++) blocks[i] = keep(malloc(100));
    checkpoint("allocated");
    for (int i = 0; i < 30; i++) free(blocks[i]), free(keep(malloc(100)));
}

/* An allocator of its own, that takes memory where malloc does. */
static void own_allocator(void) {
    for (int i = 0; i < 20; i++) CHECK(sbrk(MIB) != (void *)-1);
}

/* Each of these has frames of another size, at a nearby address. */
#define LEVEL(n, next)                                                                             \
    __attribute__((noinline)) static void level##n(int depth) {                                    \
        char padding[n * 24];                                                                      \
        keep(padding);                                                                             \
        if (depth == n) keep(malloc(n * 1000));                                                    \
        else next;                                                                                 \
        keep(padding);                                                                             \
    }
LEVEL(6, (void)0)
LEVEL(5, level6(depth))
LEVEL(4, level5(depth))
LEVEL(3, level4(depth))
LEVEL(2, level3(depth))
LEVEL(1, level2(depth))

/* COUNT: forks that many workers, which all allocate from the same six stacks at the same time. */
static void workers(void) {
    int go[2], status, count = atoi(arguments[0]);
    char byte;
    CHECK(!pipe(go));
    for (int i = 0; i < count; i++) {
        if (fork()) continue;
        CHECK(!close(go[1]) && read(go[0], &byte, 1) == 0);
        for (int round = 0; round < 120; round++) level1(round % 6 + 1);
        _exit(0);
    }
    close(go[1]);
    for (int i = 0; i < count; i++) CHECK(wait(&status) > 0 && status == 0);
}

int main(int argc, char **argv) {
    CHECK(argc >= 2);
    arguments = argv + 2;
    if (getenv("WAIT")) checkpoint("ready");
    CASE(load_all);
    CASE(reload);
    CASE(overwrite);
    CASE(hold_then_exec);
    CASE(with_child);
    CASE(free_earlier);
    CASE(own_allocator);
    CASE(workers);
    checkpoint("done");
}
