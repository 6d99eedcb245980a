package main

var sink int

func inner(value int) int {
	sink += value
	return sink * 3
}

func middle(value int) int {
	return inner(value+1) - 1
}

func main() {
	println(middle(sink))
}
