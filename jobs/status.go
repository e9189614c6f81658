package jobs

// Status is how a job ended.
type Status string

// The program's own verdicts.
const (
	Succeeded           Status = "succeeded"
	Failed              Status = "failed"
	CompileFailed       Status = "compile_failed"
	TimedOut            Status = "timed_out"
	OutOfMemory         Status = "out_of_memory"
	OutOfDisk           Status = "out_of_disk"
	OutputLimitExceeded Status = "output_limit_exceeded"
)

// Statuses caused by the caller.
const (
	Cancelled Status = "cancelled"
	Rejected  Status = "rejected"
)

// Statuses caused by the system: these say nothing about the program.
const (
	Expired Status = "expired"
	Lost    Status = "lost"
	Error   Status = "error"
)

// Statuses lists every status, in the order of a summary.
func Statuses() []Status {
	return []Status{
		Succeeded, Failed, CompileFailed, TimedOut, OutOfMemory, OutOfDisk, OutputLimitExceeded,
		Cancelled, Rejected, Expired, Lost, Error,
	}
}

// IsVerdict reports whether s is the program's own outcome.
func (s Status) IsVerdict() bool {
	switch s {
	case Succeeded, Failed, CompileFailed, TimedOut, OutOfMemory, OutOfDisk, OutputLimitExceeded:
		return true
	default:
		return false
	}
}

// IsSystem reports whether s is the system's fault, so that running the job
// again may give a verdict.
func (s Status) IsSystem() bool { return s == Expired || s == Lost || s == Error }
