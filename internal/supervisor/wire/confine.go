package wire

// ConfineTool runs a program of root's in a machine without CAP_SETPCAP, which nothing that it starts can regain:
//
//	supervisor confine PROGRAM ARGUMENT...
//
// The kernel keeps a process out of /proc/PID of one that has a capability which it lacks. So root's other
// programs can look into these, but not the reverse.
const ConfineTool = "confine"

// ConfineFailed begins the output of a [ConfineTool] that did not start its program. It exits with 1.
const ConfineFailed = "confining a program"
