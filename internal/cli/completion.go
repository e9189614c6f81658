package cli

import (
	"fmt"
)

// completionScripts have the shell call the program itself, with the line so far
// in COMP_LINE, so they never go out of date. File names are left to the shell.
var completionScripts = map[string]string{
	"bash": "complete -o default -C %[1]s %[1]s\n",
	"zsh":  "autoload -U +X bashcompinit && bashcompinit\ncomplete -o default -C %[1]s %[1]s\n",
	"fish": "complete -c %[1]s -a '(env COMP_LINE=(commandline -cp) %[1]s)'\n",
}

// Completion is "sandq completion".
type Completion struct {
	Shell string `arg:"" enum:"bash,zsh,fish" help:"One of ${enum}."`
}

// Help is called by kong.
func (*Completion) Help() string {
	return `Put eval "$(sandq completion bash)" in ~/.bashrc, the same with zsh after compinit in ~/.zshrc, ` +
		"or sandq completion fish | source in config.fish."
}

// Run prints the script.
func (c *Completion) Run(app *App) error {
	_, err := fmt.Fprintf(app.Stdout, completionScripts[c.Shell], app.Name)
	return err
}
