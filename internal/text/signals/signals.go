// Package signals names signals by Linux's numbers, which a macOS host does not share.
package signals

import (
	"slices"
	"strconv"
	"strings"
)

const highest = 64

var names = strings.Fields(`HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT
	CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS`)

// Name is such as "SIGKILL", or "SIG40" for one that has no name.
func Name(number int) string {
	if number >= 1 && number <= len(names) {
		return "SIG" + names[number-1]
	}
	return "SIG" + strconv.Itoa(number)
}

// Number takes a name in any letter case, with or without "SIG", or a number.
func Number(name string) (number int, known bool) {
	name = strings.TrimPrefix(strings.ToUpper(name), "SIG")
	number, err := strconv.Atoi(name)
	if err != nil {
		number = slices.Index(names, name) + 1
	}
	return number, number >= 1 && number <= highest
}
