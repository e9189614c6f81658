# Runs one step in an image without python3: sh -c SCRIPT sh MARK FOLDER VARIABLES NAME=value... ARGV...
# It reports on stdout, between a NUL with MARK and a semicolon, and marks the end of stderr the same way.
# Its own variables start with sandq_, since the step would inherit a change to any that the image exports.
sandq_mark=$1
sandq_say() { printf '\000%s%s;' "$sandq_mark" "$*"; }
sandq_kills() {
	for file in /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control; do
		[ -r $file ] && while read -r key value; do [ "$key" = oom_kill ] && echo "$value"; done <$file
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
		sandq_before=$(sandq_kills)
		(sandq_run "$@")
		sandq_code=$?
		sandq_say end >&4
		sandq_after=$(sandq_kills)
		# One write, so that a background process cannot get in between; "times" forgets in a subshell.
		sandq_times=/dev/shm/.sandq-$sandq_mark
		times >"$sandq_times"
		sandq_say end $sandq_code $((${sandq_after:-0} - ${sandq_before:-0})) "$(cat "$sandq_times"; rm -f "$sandq_times")"
	} 2>&1 >&3 | cat >&2
} 3>&1 | cat
