// A JNI library that keeps memory which the JVM knows nothing of.
#include <stdlib.h>

static void *volatile last;

void Java_Subject_keepNative(void *env, void *class, int mebibytes) {
    for (int i = 0; i < mebibytes; i++) last = malloc(1 << 20);
}
