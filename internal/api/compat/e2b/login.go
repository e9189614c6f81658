package e2b

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/sandq/sandq/internal/inside"
)

// The SDKs run everything in a login shell, and Debian's /etc/profile replaces the image's PATH there. So
// the shell runs restorePath once it has logged in. That puts the PATH which the process started with before
// the system's folders, and after those that a profile has put first.
const restorePath = `while IFS= read -rd '' sandq_path; do
	[[ $sandq_path == PATH=?* ]] || continue
	sandq_path=${sandq_path#PATH=} sandq_first= sandq_rest=$PATH:
	[[ :$PATH: == *:"$sandq_path":* ]] && break
	while [[ $sandq_rest && ! $sandq_rest =~ ^(/usr(/local)?)?/s?bin: ]]; do
		sandq_first+=${sandq_rest%%:*}: sandq_rest=${sandq_rest#*:}
	done
	PATH=$sandq_first$sandq_path:$sandq_rest
	PATH=${PATH%:}
done 2>/dev/null </proc/$$/environ
unset sandq_path sandq_first sandq_rest ` + loginVariable

const (
	loginVariable = "SANDQ_LOGIN"
	// loginPrefix shares the command's first line, so that line numbers stay right.
	loginPrefix = `eval "${` + loginVariable + `-}"; `
)

// keepImagePath changes the SDKs' two ways to start a shell, and no other command.
func keepImagePath(command *inside.Command) {
	if path.Base(command.Argv[0]) != "bash" {
		return
	}
	env := map[string]string{loginVariable: restorePath}
	switch options := command.Argv[1:]; {
	case len(options) == 3 && options[0] == "-l" && options[1] == "-c":
		options[2] = loginPrefix + options[2]
	case slices.Equal(options, []string{"-i", "-l"}):
		env["PROMPT_COMMAND"] = strings.TrimSuffix(loginPrefix, "; ")
	default:
		return
	}
	maps.Copy(env, command.Env)
	command.Env = env
}

// asGiven undoes that for a listing.
func asGiven(args []string) []string {
	if len(args) == 3 {
		args[2] = strings.TrimPrefix(args[2], loginPrefix)
	}
	return args
}
