/* Calls each allocator function that its arguments name, once, for a block of 1 KiB. It keeps the
   blocks that are not given to a function that releases, and tells how many. */
#include "subject.h"
#include <dlfcn.h>
#include <fnmatch.h>

/* The arguments, a letter each: a heap, a thread's heap, a size, a count, an element's size, an
   alignment, zero, a block, a string, a length, an output, and an output that holds a block.
   After "-" they are those of a function that releases. The first pattern that matches counts. */
static const struct { const char *pattern, *arguments; } SHAPES[] = {
    {"_Zd?Pvm*", "-psa0"}, {"_Zd?Pv*", "-pa0"}, {"tc_delete*sized*", "-psa"}, {"tc_delete*", "-pa0"},
    {"sdallocx", "-ps0"}, {"dallocx", "-p0"}, {"mi_ufree", "-pO"}, {"mi_free_aligned", "-pa"},
    {"*free*", "-psa"},
    {"*posix_memalign", "Oas"}, {"*memalign", "as"}, {"*aligned_alloc", "as"}, {"_aligned_malloc", "as"},
    {"mallocx", "s0"}, {"rallocx", "ps0"}, {"*reallocarr", "Pne"},
    {"mi_urealloc", "psOO"}, {"mi_ucalloc", "neO"}, {"mi_u?alloc_aligned", "saO"}, {"mi_u?alloc*", "sO"},
    {"*reallocn", "pne"}, {"*reallocarray", "pne"}, {"*recalloc*", "pnea0"},
    {"*realloc*", "psa0"}, {"*rezalloc*", "psa0"},
    {"*calloc*", "nea0"}, {"*mallocn", "ne"}, {"*new_n", "ne"},
    {"*strndup", "Sl"}, {"*dup", "S"}, {"*", "sa0"},
};

typedef void *(*Function)(size_t, size_t, size_t, size_t, size_t, size_t);

static void *(*allocate)(size_t);
static void *heap, *thread_heap, *output;
static char string[KIB];

static size_t argument(char letter) {
    switch (letter) {
    case 's': return KIB;
    case 'n': return 8;
    case 'e': return KIB / 8;
    case 'a': return 16;
    case 'p': return (size_t)keep(allocate(KIB));
    case 'S': return (size_t)string;
    case 'l': return MIB;
    case 'P': output = keep(allocate(KIB)); /* fall through */
    case 'O': return (size_t)&output;
    default: return 0;
    }
}

/* Returns whether a block is kept. */
static int call(const char *name, Function function) {
    size_t shape = 0, count = 0, values[8] = {};
    while (fnmatch(SHAPES[shape].pattern, name, 0)) shape++;
    const char *letters = SHAPES[shape].arguments;
    int releases = *letters == '-';
    if (strstr(name, "heap_")) values[count++] = (size_t)(strstr(name, "theap_") ? thread_heap : heap);
    for (letters += releases; *letters; letters++) values[count++] = argument(*letters);
    keep(function(values[0], values[1], values[2], values[3], values[4], values[5]));
    return !releases;
}

static void *result_of(const char *name) {
    void *(*function)(void) = dlsym(RTLD_DEFAULT, name);
    return function ? function() : NULL;
}

int main(int argc, char **argv) {
    allocate = dlsym(RTLD_DEFAULT, "mi_malloc") ?: malloc;
    heap = result_of("mi_heap_main") ?: result_of("mi_heap_get_default");
    thread_heap = result_of("mi_theap_get_default");
    memset(string, 'x', KIB - 1);
    Function functions[argc];
    for (int i = 1; i < argc; i++) CHECK(functions[i] = dlsym(RTLD_DEFAULT, argv[i]));
    checkpoint("ready");
    int kept = 0;
    for (int i = 1; i < argc; i++) kept += call(argv[i], functions[i]);
    checkpoint("%d", kept);
}
