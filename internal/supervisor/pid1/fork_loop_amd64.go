//go:build linux

package main

// forkLoopRoom is more than the loop's size. The bytes after its end are copied but never run.
const forkLoopRoom = 512

func forkLoopCode() *[forkLoopRoom]byte

// forkLoop is the machine code that the zygote runs between forks.
func forkLoop() string { return string(forkLoopCode()[:]) }
