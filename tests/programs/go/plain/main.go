// Keeps 64 MiB. It reads no heap profile, so the linker switches that off.
package main

import "os"

var kept []byte

func main() {
	kept = make([]byte, 64<<20)
	os.Stdout.WriteString("ready\n")
	os.Stdin.Read(kept[:1])
}
