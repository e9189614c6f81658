# Kills every process that does not descend from one of those named: sh -c SCRIPT sh PID...
# It uses only the shell's own commands, since the pids limit may be used up.
spared=" $* $$ "
is_spared() {
	ancestor=$1
	[ "$ancestor" = 1 ] && return 0
	while [ "$ancestor" -gt 1 ]; do
		case $spared in *" $ancestor "*) return 0 ;; esac
		read -r line <"/proc/$ancestor/stat" || return 1
		set -- ${line##*) }
		[ "$1" = Z ] && return 0
		ancestor=${2:-0}
	done
	return 1
}
rounds=0
while [ $((rounds += 1)) -le 200 ]; do
	found=
	for process in /proc/[0-9]*; do
		is_spared "${process#/proc/}" || { kill -9 "${process#/proc/}" && found=1; }
	done 2>/dev/null
	[ "$found" ] || exit 0
done
exit 1
