package wire

const (
	// OwnCapability is granted where the engine filters a machine's system calls in the supervisor's place. The
	// supervisor keeps it from its jobs. It allows nothing but timers that wake a sleeping host.
	OwnCapability = "WAKE_ALARM"
	// MarkKey, as a fifth argument that prlimit does not have, tells a filter that the call is the supervisor's.
	MarkKey = 0x6d61726b
	// GitDefaults is the file of git's settings that all others replace.
	GitDefaults = OwnFolder + "/gitdefaults"
	// SystemGitConfig is the file that "git config --system" writes in a machine.
	SystemGitConfig = "/etc/gitconfig"
)
