/* The subject's half of the handshake in support/subject.rs. Nothing here allocates. */
#ifndef SUBJECT_H
#define SUBJECT_H

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define PAGE ((size_t)4096)

/* Ends the subject with status 99 unless the condition holds. */
#define CHECK(condition) ((condition) ? (void)0 : check_failed(__FILE__, __LINE__, #condition))

/* In main: calls the function of this name if argv[1] names it. */
#define CASE(function) (strcmp(argv[1], #function) ? (void)0 : function())

static inline void check_failed(const char *file, int line, const char *condition) {
    dprintf(2, "%s:%d: not true: %s\n", file, line, condition);
    _exit(99);
}

/* Hides a pointer's fate from the optimiser, which would drop the call or make it a tail call. */
static inline void *keep(void *block) {
    __asm__ volatile("" : "+r"(block) : : "memory");
    return block;
}

/* Sends the test one line, then waits for its next step. Exits with 0 if the test has let go. */
__attribute__((format(printf, 1, 2))) static inline void checkpoint(const char *format, ...) {
    char line[256];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    CHECK(length >= 0 && length < (int)sizeof line);
    line[length++] = '\n';
    CHECK(write(1, line, length) == length);
    if (read(0, line, 1) != 1) _exit(0);
}

#endif
