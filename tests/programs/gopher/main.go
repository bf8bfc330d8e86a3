// Grows and moves its stacks, collects garbage, and keeps 64 MiB of Go heap.
package main

import (
	"fmt"
	"os"
	"runtime"
	"sync"
)

var kept [][]byte

func checkpoint(line string) {
	fmt.Println(line)
	if read, _ := os.Stdin.Read(make([]byte, 1)); read != 1 {
		os.Exit(0)
	}
}

func descend(depth int) int {
	if depth == 0 {
		keepForeignBlock()
		runtime.GC()
		return 0
	}
	garbage := make([]byte, 100+depth%100)
	return descend(depth-1) + len(garbage)
}

func main() {
	checkpoint("ready")
	var group sync.WaitGroup
	for i := 0; i < 8; i++ {
		group.Add(1)
		go func() {
			defer group.Done()
			descend(50000)
		}()
		kept = append(kept, make([]byte, 8<<20))
	}
	group.Wait()
	checkpoint("done")
}
