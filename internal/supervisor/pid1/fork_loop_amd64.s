//go:build linux

#include "textflag.h"

#define SYS_read  0
#define SYS_write 1
#define SYS_wait4 61

// These mirror python/_sandq/forking.py.
#define SOCKET       3
#define ORDER_FORK   0x46 // "F"
#define USAGE_OFFSET 8

// The loop's variables. With the return address, 40 bytes keep the stack aligned for calls.
#define MESSAGE       0(SP)
#define FORK          8(SP)
#define CHECK_SIGNALS 16(SP)
#define ENDING        24(SP)
#define FRAME         40

// loop is the one in forking.py, in a form that writes to no page but its stack's. The zygote calls
// a copy of it as a C function, so it must refer to nothing outside itself:
//
//	int loop(pid_t (*fork)(void), int (*check_signals)(void), struct childEnding *ending)
//
// It returns 0 in each child, and -1 in the zygote when that cannot go on.
TEXT loop<>(SB), NOSPLIT|NOFRAME, $0
	SUBQ $FRAME, SP
	MOVQ DI, FORK
	MOVQ SI, CHECK_SIGNALS
	MOVQ DX, ENDING

next:
	// Any message but an order is a step that the last child died without reading.
	MOVQ $0, MESSAGE
	MOVL $SYS_read, AX
	MOVL $SOCKET, DI
	LEAQ MESSAGE, SI
	MOVL $8, DX
	SYSCALL
	CMPQ AX, $0
	JLE  fail
	CMPQ MESSAGE, $ORDER_FORK
	JNE  next

	// Every child would inherit a signal that Python has noted but not yet handled.
	MOVQ CHECK_SIGNALS, AX
	CALL AX
	CMPL AX, $0
	JNE  fail

	MOVQ FORK, AX
	CALL AX
	CMPL AX, $0
	JEQ  done
	JLT  fail

	// Send the child's pid.
	MOVL AX, MESSAGE
	MOVL $SYS_write, AX
	MOVL $SOCKET, DI
	LEAQ MESSAGE, SI
	MOVL $4, DX
	SYSCALL
	CMPQ AX, $4
	JNE  fail

	// Reap it, with its status and usage going to the page that the supervisor reads.
	MOVL $SYS_wait4, AX
	MOVL MESSAGE, DI
	MOVQ ENDING, SI
	MOVL $0, DX
	LEAQ USAGE_OFFSET(SI), R10
	SYSCALL
	CMPL AX, MESSAGE
	JNE  fail

	// One byte says that it has ended.
	MOVL $SYS_write, AX
	MOVL $SOCKET, DI
	LEAQ MESSAGE, SI
	MOVL $1, DX
	SYSCALL
	JMP  next

fail:
	MOVL $-1, AX

done:
	ADDQ $FRAME, SP
	RET

// func forkLoopCode() *[forkLoopRoom]byte
TEXT ·forkLoopCode(SB), NOSPLIT, $0-8
	LEAQ loop<>(SB), AX
	MOVQ AX, ret+0(FP)
	RET
