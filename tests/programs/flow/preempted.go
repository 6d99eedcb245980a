// With no signals, the collector can stop these goroutines only as they enter a function.
package main

import (
	"runtime"
	"sync"
	"syscall"
)

//go:noinline
func descend(depth int) (sum int) {
	for i := 0; i < 50000; i++ {
		sum += i
	}
	if depth == 1 {
		syscall.Access("bottom: ", 0)
		return sum
	}
	return sum + descend(depth-1)
}

func main() {
	var done sync.WaitGroup
	go func() {
		for {
			runtime.GC()
		}
	}()
	for i := 0; i < 100; i++ {
		done.Add(1)
		go func() { descend(8); done.Done() }()
	}
	done.Wait()
}
