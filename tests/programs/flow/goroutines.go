// Goroutines whose stacks grow and shrink, that are preempted, and that panic.
package main

import (
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
)

var stop, spinning int32

// Go's own unwinder says what the stack is.
//
//go:noinline
func expect() {
	counters := make([]uintptr, 400)
	frames := runtime.CallersFrames(counters[:runtime.Callers(1, counters)])
	var names []string
	for frame, more := frames.Next(); more; frame, more = frames.Next() {
		if strings.HasPrefix(frame.Function, "main.") {
			names = append([]string{frame.Function[5:]}, names...)
		}
	}
	syscall.Access("stack: "+strings.Join(names, " "), 0)
}

//go:noinline
func grow(depth int, atBottom func()) int {
	var ballast [100]int
	ballast[depth%100] = depth
	if depth == 0 {
		atBottom()
		expect()
		return 0
	}
	return grow(depth-1, atBottom) + ballast[depth/2%100]
}

//go:noinline
func spin() {
	atomic.AddInt32(&spinning, 1)
	for atomic.LoadInt32(&stop) == 0 {
	}
}

//go:noinline
func fault() {
	var nowhere *int
	*nowhere = 1
}

//go:noinline
func raise() {
	panic("up")
}

//go:noinline
func rescue() {
	recover()
	expect()
}

//go:noinline
func survive(depth int, trouble func()) {
	if depth == 2 {
		defer rescue()
	}
	if depth == 0 {
		trouble()
	}
	survive(depth-1, trouble)
	expect()
}

//go:noinline
func work(id int, wake chan int, ready, done *sync.WaitGroup) {
	grow(20+id, runtime.Gosched)
	grow(id%5, func() { ready.Done(); <-wake }) // The collector shrinks this stack meanwhile.
	survive(4, raise)
	survive(4, fault)
	done.Done()
}

func main() {
	const workers = 24
	var ready, done sync.WaitGroup
	ready.Add(workers)
	done.Add(workers + 1)
	wake := make(chan int)
	for id := 0; id < workers; id++ {
		go work(id, wake, &ready, &done)
	}
	go func() { spin(); expect(); done.Done() }()
	ready.Wait()
	for atomic.LoadInt32(&spinning) == 0 {
		runtime.Gosched()
	}
	runtime.GC()
	runtime.GC()
	atomic.StoreInt32(&stop, 1)
	close(wake)
	done.Wait()
	grown := 0
	for id := 0; id < workers; id++ {
		grown += 21 + id + id%5 + 1
	}
	syscall.Access(fmt.Sprint("calls: main.grow ", grown), 0)
	syscall.Access(fmt.Sprint("calls: main.work ", workers), 0)
	syscall.Access(fmt.Sprint("calls: main.survive ", workers*10), 0)
}
