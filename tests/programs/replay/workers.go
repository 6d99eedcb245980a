// Goroutines that race, collect garbage and are preempted, and a child process.
package main

import (
	"os/exec"
	"runtime"
	"time"
)

func main() {
	results, racy := make(chan int), 0
	go func() {
		for {
		}
	}()
	for i := 0; i < 8; i++ {
		go func(own int) {
			kept := map[int][]byte{}
			for j := 0; j < 2000; j++ {
				kept[j%64] = make([]byte, 512)
				racy = racy*3 + own
			}
			runtime.GC()
			for key := range kept {
				results <- key
				break
			}
		}(i)
	}
	for i := 0; i < 8; i++ {
		print(<-results, " ")
	}
	date, _ := exec.Command("date", "+%N").Output()
	print(racy, " ", time.Now().UnixNano(), " ", string(date))
}
