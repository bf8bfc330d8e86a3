// A library that keeps BLOCKS blocks of 1 MiB through `new`: when asked, or with EAGER as it loads.
#include "subject.h"

extern "C" void keep_blocks() {
    for (int i = 0; i < BLOCKS; i++) keep(new char[MIB]);
}

#ifdef EAGER
__attribute__((constructor)) static void on_load() { keep_blocks(); }
#endif
