package changes

import "strings"

// The supervisor's binary has these actions, as "changes ACTION ARGUMENT...". Those that keep a stream in a
// file print what [Copy] returns, and then a newline. All end with their stdin.
const (
	// ToolPack takes a file, the most bytes, and each tree's [Tree.Arguments].
	ToolPack = "pack"
	// ToolPrint takes each tree's arguments, and prints the stream.
	ToolPrint = "print"
	// ToolKeep takes a file and the most bytes, and reads its stdin.
	ToolKeep = "keep"
	// ToolSend takes a file, and prints it.
	ToolSend = "send"
	// ToolApply takes whether it is unprivileged and the paths to skip, and unpacks its stdin into the root.
	ToolApply = "apply"
)

// Arguments describes a tree to [ToolPack], but for its Overlay.
func (t *Tree) Arguments() []string {
	arguments := []string{"root=" + t.Root, "base=" + t.Base, "upper=" + t.Upper}
	for name, values := range map[string][]string{"volume=": t.Volumes, "skip=": t.Skip, "only=": t.Only} {
		for _, value := range values {
			arguments = append(arguments, name+value)
		}
	}
	if t.SkipDevices {
		arguments = append(arguments, "skip-devices")
	}
	return arguments
}

// ParseTrees undoes [Tree.Arguments].
func ParseTrees(arguments []string) (trees []Tree) {
	for _, argument := range arguments {
		name, value, _ := strings.Cut(argument, "=")
		if name == "root" || trees == nil {
			trees = append(trees, Tree{Root: value})
		}
		switch t := &trees[len(trees)-1]; name {
		case "base":
			t.Base = value
		case "upper":
			t.Upper = value
		case "volume":
			t.Volumes = append(t.Volumes, value)
		case "skip":
			t.Skip = append(t.Skip, value)
		case "only":
			t.Only = append(t.Only, value)
		case "skip-devices":
			t.SkipDevices = true
		}
	}
	return trees
}
