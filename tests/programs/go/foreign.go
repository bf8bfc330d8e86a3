package main

// void keep_block(int size);
// void call_back(int size);
import "C"

//go:noinline
func keepBlock(size int) { C.keep_block(C.int(note(size))) }

//go:noinline
func growStack(depth int) byte {
	var room [1000]byte
	if depth > 0 {
		room[depth%1000] = growStack(depth - 1)
	}
	return room[7]
}

// The goroutine's stack moves while C is on it, and others take the place where it was.
//
//export calledBack
func calledBack() {
	growStack(200)
	done := make(chan byte)
	for depth := 0; depth < 40; depth++ {
		go func(depth int) { done <- growStack(depth) }(depth)
		<-done
	}
	keepBlock(70_000)
}

func useC() {
	outer(1, keepBlock)
	C.call_back(C.int(note(90_000)))
}
