// Shares data by channels, locks and atomics while the collector runs. An argument adds a race.
package main

import (
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
)

type item struct {
	values [8]int
	next   *item
}

var careless int
var arrivals [30][2]int32

// Two of these meet on threads of their own, and then nothing orders them.
func collide(id int, group *sync.WaitGroup) {
	defer group.Done()
	runtime.LockOSThread()
	for round := range arrivals {
		atomic.StoreInt32(&arrivals[round][id], 1)
		for atomic.LoadInt32(&arrivals[round][1-id]) == 0 {
			syscall.RawSyscall(syscall.SYS_SCHED_YIELD, 0, 0, 0)
		}
		careless++
	}
}

func main() {
	var group sync.WaitGroup
	var lock sync.Mutex
	var latest atomic.Value
	counts, items := map[int]int{}, make(chan *item, 2)
	runtime.GOMAXPROCS(3)
	for id := 0; id < 3; id++ {
		group.Add(1)
		go func(id int) {
			defer group.Done()
			for each := range items {
				each.values[id]++
				latest.Store(each)
				lock.Lock()
				counts[latest.Load().(*item).values[7]%5]++
				lock.Unlock()
			}
		}(id)
	}
	for round := 0; round < 60; round++ {
		items <- &item{values: [8]int{7: round}, next: new(item)}
		if round%20 == 0 {
			runtime.GC()
		}
	}
	close(items)
	if len(os.Args) > 1 {
		group.Add(2)
		go collide(0, &group)
		go collide(1, &group)
	}
	group.Wait()
	os.Exit(counts[0] / 100)
}
