/* Allocates through functions of libc, on the main thread and on another. */
#include "subject.h"
#include <pthread.h>

static char text[5001];

__attribute__((noipa)) static void *copy_text(void *length) { return keep(strndup(text, (size_t)length)); }

int main(void) {
    pthread_t thread;
    memset(text, 'x', sizeof text - 1);
    copy_text((void *)4000);
    CHECK(!pthread_create(&thread, NULL, copy_text, (void *)5000) && !pthread_join(thread, NULL));
    checkpoint("done");
}
