/* Does all that a launched command is held for, over and over: library loads, forks and execs. */
#include "subject.h"
#include <dlfcn.h>
#include <sys/wait.h>

int main(int argc, char **argv) {
    (void)argv;
    if (argc > 1) return 0;
    for (int i = 0, status; i < 5; i++) {
        void *library = dlopen("libm.so.6", RTLD_NOW);
        CHECK(library && !dlclose(library));
        if (!fork()) CHECK(!execl("/proc/self/exe", "restless", "child", NULL));
        CHECK(wait(&status) > 0 && status == 0);
    }
    checkpoint("survived");
}
