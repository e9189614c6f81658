package supervisor

import (
	"path"
	"strings"
)

// Layout is where a step runs and where its files go.
type Layout struct {
	// Folder is where the step starts; Fresh asks that it be emptied first.
	Folder string
	Fresh  bool
	// Files have absolute paths, and begin with the source if there is one.
	Files []File
	// Argv has its placeholders filled in.
	Argv []string
}

// Layout places the step in a container, with or without a workspace.
func (s *Step) Layout(workspace bool) Layout {
	layout := Layout{Folder: jobFolder}
	programFolder, programName := jobFolder, "."
	switch {
	case s.OwnFolder && s.Retain:
		layout.Folder, layout.Fresh = hiddenFolder+"/case", true
		programFolder, programName = hiddenFolder, hiddenFolder
	case s.OwnFolder:
	case workspace:
		layout.Folder = Workspace
		fallthrough
	case s.Retain: // the folder is the user's, and may have a main.py of its own
		programFolder, programName = hiddenFolder, hiddenFolder
	}

	place := func(folder string, files ...File) {
		for _, file := range files {
			file.Path = path.Join(folder, file.Path)
			layout.Files = append(layout.Files, file)
		}
	}
	if s.SourceName != "" {
		place(programFolder, File{Path: s.SourceName, Data: s.Source})
	}
	place(programFolder, s.Artifacts...)
	place(layout.Folder, s.Files...)

	if s.SourceName == "" && len(s.Artifacts) == 0 {
		layout.Argv = s.Argv // a user's own command, whose braces are text
		return layout
	}
	for _, argument := range s.Argv {
		argument = strings.ReplaceAll(argument, "{file}", path.Join(programName, s.SourceName))
		layout.Argv = append(layout.Argv, strings.ReplaceAll(argument, "{dir}", programName))
	}
	layout.Argv = append(layout.Argv, s.Args...)
	return layout
}
