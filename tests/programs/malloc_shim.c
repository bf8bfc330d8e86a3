/* To be preloaded: a malloc that does its work through another function of the allocator. */
#include <stddef.h>

void *__libc_calloc(size_t count, size_t size);
void __libc_free(void *block);

void *malloc(size_t size) { return __libc_calloc(1, size); }
void free(void *block) { __libc_free(block); }
