package main

// #include <stdlib.h>
import "C"

func keepForeignBlock() { C.malloc(1 << 20) }
