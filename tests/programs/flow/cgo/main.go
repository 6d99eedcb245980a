// Go calls C, which calls Go, twice over. The goroutine's stack moves meanwhile.
package main

// void relay(int depth);
import "C"

import (
	"runtime"
	"syscall"
)

//go:noinline
func grow(depth int) int {
	var ballast [200]int
	ballast[depth%200] = depth
	if depth == 0 {
		runtime.Gosched()
		return 0
	}
	return grow(depth-1) + ballast[3]
}

//export back
func back(depth C.int) {
	if depth == 0 {
		grow(100)
		syscall.Access("stack: main.main relay main.back relay main.back", 0)
		return
	}
	C.relay(depth - 1)
	syscall.Access("stack: main.main relay main.back", 0)
}

func main() {
	C.relay(1)
	syscall.Access("stack: main.main", 0)
}
