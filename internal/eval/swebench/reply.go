package swebench

import (
	"regexp"
	"strings"
)

var (
	patchStart = regexp.MustCompile(`\A\s*(diff |--- |Index: )`)
	// No line of a patch starts with a fence or a tag, so neither can end a block early.
	block = regexp.MustCompile("(?ms)^```[^\n`]*\n(.*?)^```|^<(?:patch|diff)>\r?\n(.*?)^</(?:patch|diff)>")
)

// PatchIn returns the last patch that a chat reply has between fences or tags, or else the whole reply.
func PatchIn(reply string) string {
	patch := reply
	for _, match := range block.FindAllStringSubmatch(reply, -1) {
		if inner := match[1] + match[2]; patchStart.MatchString(inner) {
			patch = inner
		}
	}
	if patch != "" && !strings.HasSuffix(patch, "\n") {
		patch += "\n"
	}
	return patch
}
