# Runs one step in an image without python3: sh -c SCRIPT sh MARK FOLDER VARIABLES NAME=value... ARGV...
# It reports on stdout, between a NUL with MARK and a semicolon, and marks the end of stderr the same way.
# Its own variables start with sandq_, since the step would inherit a change to any that the image exports.
sandq_mark=$1
sandq_say() { printf '\000%s%s;' "$sandq_mark" "$*"; }
sandq_count_kills() {
	sandq_kills=0
	for sandq_file in /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control; do
		while read -r sandq_key sandq_value; do [ "$sandq_key" = oom_kill ] && sandq_kills=$sandq_value; done <$sandq_file
	done
}
sandq_run() {
	cd "$2" || return
	sandq_count=$3
	shift 3
	while [ "$sandq_count" -gt 0 ]; do
		sandq_count=$((sandq_count - 1))
		command export "$1" # "command" survives a name that the shell cannot hold
		shift
	done
	case $1 in
	*/*) [ -f "$1" ] && [ -x "$1" ] ;;
	*) command -v -- "$1" >/dev/null ;;
	esac || { sandq_say missing; return; }
	echo 1000 >/proc/self/oom_score_adj
	sandq_say start
	exec "$@" 2>&4 3>&- 4>&-
}
# Docker closes an exec's streams soon after it ends. These relays keep them open for background processes.
{
	{
		exec 4>&2 2>/dev/null # the shell's own "Killed" is not the program's output
		sandq_count_kills
		sandq_before=$sandq_kills
		(sandq_run "$@")
		sandq_code=$?
		sandq_say end >&4
		# From here on nothing forks, since the step may have used up the pids.
		sandq_count_kills
		command times >/dev/shm/.sandq-times && { read -r _ && read -r sandq_times; } </dev/shm/.sandq-times
		sandq_say end $sandq_code $((sandq_kills - sandq_before)) "$sandq_times"
	} 2>&1 >&3 | cat >&2
} 3>&1 | cat
