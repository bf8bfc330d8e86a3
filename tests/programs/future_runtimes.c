// Looks like a program with a V8 and a Go that nobody knows yet.
#include <stdlib.h>

#include "subject.h"

int major __asm__("_ZN2v88internal7Version6major_E") = 99;
int minor __asm__("_ZN2v88internal7Version6minor_E") = 1;
__asm__(".pushsection .text\n.skip 9000000\n.popsection");
__attribute__((used, section(".gopclntab"))) const unsigned go_table[] = {0xfffffff9};

void *volatile kept;

int main(void) {
    checkpoint("ready");
    kept = malloc(100000);
    checkpoint("done");
}
