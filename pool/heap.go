package pool

import "regexp"

// fullHeap matches the out-of-memory message of a JVM or of Node. Their heaps are sized to fit the
// budget, so they fail with this message before the kernel's OOM killer acts.
var fullHeap = regexp.MustCompile(`(?m)^(Exception in thread ".*" java\.lang\.OutOfMemoryError: (Java heap space|GC overhead)` +
	`|Exception: java\.lang\.OutOfMemoryError thrown from|FATAL ERROR: .*JavaScript heap out of memory)`)

// ranOutOfHeap reports whether a program failed because its runtime had used up the memory budget.
func (end *ending) ranOutOfHeap() bool {
	return (end.Code != 0 || end.Signal != 0) && fullHeap.MatchString(end.outcome.Stderr)
}
