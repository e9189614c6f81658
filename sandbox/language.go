package sandbox

import (
	"maps"
	"slices"
)

// Language says how to run source code. In Compile and Run, "{file}" stands
// for the source's path and "{dir}" for the folder of the source or the artifacts.
type Language struct {
	// File is the name under which the source is saved.
	File string `yaml:"file"`
	// Compile, if set, runs once, in a container with the compile_budget.
	Compile []string `yaml:"compile"`
	// Artifacts are globs of the compiler's output that Run needs.
	Artifacts []string `yaml:"artifacts"`
	Run       []string `yaml:"run"`
}

var builtinLanguages = map[string]Language{
	"python":     {File: "main.py", Run: []string{"python3", "{file}"}},
	"bash":       {File: "main.sh", Run: []string{"bash", "{file}"}},
	"sh":         {File: "main.sh", Run: []string{"sh", "{file}"}},
	"javascript": {File: "main.js", Run: []string{"node", "{file}"}},
	"c":          native("main.c", "gcc", "-O2", "-pipe", "-o", "main", "{file}", "-lm"),
	"cpp":        native("main.cpp", "g++", "-O2", "-pipe", "-std=gnu++17", "-o", "main", "{file}"),
	"go":         native("main.go", "go", "build", "-o", "main", "{file}"),
	"rust":       native("main.rs", "rustc", "-O", "--edition=2021", "-C", "strip=debuginfo", "-o", "main", "{file}"),
	"java": {
		File:      "Main.java",
		Compile:   []string{"javac", "-encoding", "UTF-8", "-J-XX:+UseSerialGC", "-J-XX:TieredStopAtLevel=1", "-d", ".", "{file}"},
		Artifacts: []string{"**/*.class"},
		Run:       []string{"java", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-XX:MaxRAMPercentage=75", "-Xss64m", "-cp", "{dir}", "Main"},
	},
}

func native(file string, compile ...string) Language {
	return Language{File: file, Compile: compile, Artifacts: []string{"main"}, Run: []string{"{dir}/main"}}
}

// Language looks a language up in the sandbox's table.
func (d *Definition) Language(name string) (Language, bool) {
	if language, found := d.Languages[name]; found {
		return language, true
	}
	language, found := builtinLanguages[name]
	return language, found
}

// LanguageNames lists the sandbox's languages, sorted.
func (d *Definition) LanguageNames() []string {
	names := slices.AppendSeq(slices.Collect(maps.Keys(builtinLanguages)), maps.Keys(d.Languages))
	slices.Sort(names)
	return slices.Compact(names)
}
