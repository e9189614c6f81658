# Runs before each of a shell's commands, and gives it what the last one left in the file $__sandq_state.
declare +x __sandq_state

# It uses only builtins, since the command may have changed PATH.
__sandq_save() {
	builtin set +eux
	builtin local __sandq_name
	{
		builtin shopt -p
		builtin umask -p
		builtin printf 'builtin cd -- %q || __sandq_lost=%q\n' "$PWD" "$PWD"
		builtin mapfile -t __sandq_names < <(builtin compgen -v)
		for __sandq_name in "${__sandq_inherited[@]}"; do
			[[ ${!__sandq_name+set} ]] || builtin printf 'builtin unset -v %s\n' "$__sandq_name"
		done
		for __sandq_name in "${__sandq_names[@]}"; do
			case $__sandq_name in
			__sandq_* | BASH* | COMP_* | EPOCH* | _ | DIRSTACK | EUID | FUNCNAME | GROUPS | HISTCMD | LINENO | OPTIND) ;;
			PIPESTATUS | PPID | PWD | RANDOM | SECONDS | SHELLOPTS | SHLVL | SRANDOM | UID) ;;
			*) builtin declare -p "$__sandq_name" ;;
			esac
		done
		builtin declare -f
		builtin alias -p
	} >|"$__sandq_state"
}

unset -v __sandq_prelude
mapfile -t __sandq_inherited < <(compgen -e)
shopt -s expand_aliases
# shellcheck source=/dev/null
[[ ! -f $__sandq_state ]] || source "$__sandq_state" 2>/dev/null
[[ -z ${__sandq_lost-} ]] || echo "The folder $__sandq_lost is gone, so the shell is back in $PWD." >&2
