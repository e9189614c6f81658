package limits

import (
	"cmp"
	"fmt"
)

// Budget is what one container may use. In a job, a zero field takes the
// sandbox's value; in a sandbox, a zero CPU means no cap.
type Budget struct {
	// CPU is a number of cores.
	CPU float64 `json:"cpu,omitzero" yaml:"cpu"`
	// Memory covers processes and the files that they write; there is no swap.
	Memory Bytes `json:"memory_bytes,omitzero" yaml:"memory_bytes"`
	// PIDs counts processes and threads.
	PIDs int64 `json:"pids,omitzero" yaml:"pids"`
	// Scratch is the size of /tmp, which holds the job's folder.
	Scratch Bytes `json:"scratch_bytes,omitzero" yaml:"scratch_bytes"`
	// Disk bounds what a machine writes to its root. Other containers have no disk.
	Disk Bytes `json:"disk_bytes,omitzero" yaml:"disk_bytes"`
}

// DefaultBudget is the budget of a sandbox that sets none.
func DefaultBudget() Budget {
	return Budget{CPU: 1, Memory: 512 * MiB, PIDs: 64, Scratch: 64 * MiB}
}

// DefaultCompileBudget is the compile_budget of a sandbox that sets none.
func DefaultCompileBudget() Budget {
	return Budget{CPU: 1, Memory: GiB, PIDs: 256, Scratch: 512 * MiB}
}

// DefaultMachineBudget is the budget of a machine that sets none.
func DefaultMachineBudget() Budget {
	return Budget{CPU: 1, Memory: GiB, PIDs: 1024, Scratch: 64 * MiB, Disk: 10 * GiB}
}

// BudgetError names the part of a budget that cannot be granted.
type BudgetError struct {
	Field  string // as in JSON and YAML
	Reason string
}

func (e *BudgetError) Error() string { return e.Field + ": " + e.Reason }

// Or fills each zero field from fallback.
func (b Budget) Or(fallback Budget) Budget {
	return Budget{
		CPU:     cmp.Or(b.CPU, fallback.CPU),
		Memory:  cmp.Or(b.Memory, fallback.Memory),
		PIDs:    cmp.Or(b.PIDs, fallback.PIDs),
		Scratch: cmp.Or(b.Scratch, fallback.Scratch),
		Disk:    cmp.Or(b.Disk, fallback.Disk),
	}
}

// Validate refuses, with a [*BudgetError], a field that is set but too small
// for a container to start.
func (b Budget) Validate() error {
	return cmp.Or(
		atLeast("cpu", b.CPU, 0.01),
		atLeast("memory_bytes", b.Memory, 24*MiB),
		atLeast("pids", b.PIDs, 8),
		atLeast("scratch_bytes", b.Scratch, MiB),
		atLeast("disk_bytes", b.Disk, MiB),
	)
}

// Within refuses, with a [*BudgetError], a field that is above the ceiling's.
func (b Budget) Within(ceiling Budget) error {
	return cmp.Or(
		atMost("cpu", b.CPU, ceiling.CPU),
		atMost("memory_bytes", b.Memory, ceiling.Memory),
		atMost("pids", b.PIDs, ceiling.PIDs),
		atMost("scratch_bytes", b.Scratch, ceiling.Scratch),
		atMost("disk_bytes", b.Disk, ceiling.Disk),
	)
}

func atLeast[T ~int64 | ~float64](field string, value, least T) error {
	if value == 0 || (value >= least && value <= largestSize) {
		return nil
	} else if value > largestSize {
		return &BudgetError{field, fmt.Sprintf("%v is out of range: it is too large", value)}
	}
	return &BudgetError{field, fmt.Sprintf("%v is out of range: the least is %v", value, least)}
}

func atMost[T ~int64 | ~float64](field string, value, most T) error {
	if most == 0 || value <= most {
		return nil
	}
	return &BudgetError{field, fmt.Sprintf("%v is more than the sandbox's %v", value, most)}
}
