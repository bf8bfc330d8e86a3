//go:build cgo

#include <stdlib.h>

#include "_cgo_export.h"

void *volatile kept;

void keep_block(int size) { kept = malloc(size); }

void call_back(int size) {
    calledBack();
    kept = malloc(size);
}
