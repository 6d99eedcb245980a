// These names end as those of the pieces of a C function do.
package main

func init() { println(cold(), part()) }

//go:noinline
func cold() int { return 1 }

//go:noinline
func part() int { return 2 }

func main() {}
