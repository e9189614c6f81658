package pool

import "regexp"

// fullHeap matches the last words of a JVM or of Node. Each is given a heap
// that fits in the budget, so it gives up before the kernel would kill it.
var fullHeap = regexp.MustCompile(`(?m)^(Exception in thread ".*" java\.lang\.OutOfMemoryError: (Java heap space|GC overhead)` +
	`|Exception: java\.lang\.OutOfMemoryError thrown from|FATAL ERROR: .*JavaScript heap out of memory)`)

// ranOutOfHeap reports whether a program failed because its runtime had used up the memory budget.
func (end *ending) ranOutOfHeap() bool {
	return (end.Code != 0 || end.Signal != 0) && fullHeap.MatchString(end.outcome.Stderr)
}
