// Allocates outside Go's heap and in it, and gives its own account of both.
package main

import (
	"encoding/json"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"strings"
	"syscall"
)

// Bytes by stack, a frame a line.
var truth = map[string]int{}

var (
	pages  [][]byte
	orders []*[48]byte
)

func checkpoint(value any) {
	json.NewEncoder(os.Stdout).Encode(value)
	if read, _ := os.Stdin.Read(make([]byte, 1)); read != 1 {
		os.Exit(0)
	}
}

// note charges its caller's stack, without the functions that cgo wrote.
//
//go:noinline
func note(size int) int {
	calls := make([]uintptr, 100)
	frames := runtime.CallersFrames(calls[:runtime.Callers(2, calls)])
	var stack []string
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if strings.HasPrefix(frame.Function, "main.") && !strings.HasPrefix(frame.Function, "main._") {
			stack = append(stack, fmt.Sprintf("%s %s:%d", frame.Function, frame.File, frame.Line))
		}
	}
	truth[strings.Join(stack, "\n")] += size
	return size
}

//go:noinline
func mapPages(size int) {
	syscall.Mmap(-1, 0, note(size), syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON)
}

type shelf struct{ size int }

func (it shelf) inner(take func(int)) { take(it.size) }

func middle(it shelf, take func(int)) { it.inner(take) }

//go:noinline
func outer(depth int, take func(int)) {
	if depth > 0 {
		outer(depth-1, take)
	}
	middle(shelf{1 << 20}, take)
}

func newOrder() *[48]byte { return new([48]byte) }

//go:noinline
func fillHeap() {
	for i := 0; i < 400_000; i++ {
		orders = append(orders, newOrder())
	}
	for i := 0; i < 400; i++ {
		pages = append(pages, make([]byte, 100_000))
	}
	pages = append([][]byte(nil), pages[:300]...)
}

func main() {
	checkpoint("ready")
	outer(2, mapPages)
	done := make(chan bool)
	go func() {
		useC()
		done <- true
	}()
	<-done
	checkpoint(truth)

	fillHeap()
	debug.SetGCPercent(-1)
	runtime.GC()
	runtime.GC()
	profile, _ := os.Create(os.Args[1])
	pprof.WriteHeapProfile(profile)
	var figures runtime.MemStats
	runtime.ReadMemStats(&figures)
	checkpoint([]uint64{figures.HeapAlloc + figures.StackInuse, figures.HeapObjects})
}
