/* A library whose function NAME keeps a block of 5,000 bytes.
 *
 * SHIFT bytes of code come first, so that two builds have their instructions in other places. With
 * POOL the block comes from a pool function that a rule can name, and BSS adds zeroed data. */
#include "subject.h"

#define TEXT(value) #value
#define AS_TEXT(value) TEXT(value)

#ifdef SHIFT
/* Long instructions, which a stray breakpoint would break. */
__attribute__((noinline)) static long shift(void) {
    long sum = 0;
    __asm__ volatile(".rept " AS_TEXT(SHIFT) " / 13\n movabs $1, %%rdx\n add %%rdx, %0\n.endr"
                     : "+r"(sum) : : "rdx");
    return sum;
}
#endif

#ifdef BSS
char zeroed[BSS];
#endif

#ifdef POOL
__attribute__((noipa)) void *pool_take(size_t size) { return keep(malloc(size)); }
#else
#define pool_take malloc
#endif

__attribute__((noinline)) static void NAME(void) { keep(pool_take(5000)); }

void keep_blocks(void) {
#ifdef SHIFT
    CHECK(shift() == SHIFT / 13);
#endif
    NAME();
    keep(NULL);
}
