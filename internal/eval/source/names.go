package source

import (
	"regexp"
	"strings"
)

func notWord(r rune) bool { return r < 0x80 && !isWord(byte(r)) }

// Words is the set of a text's words, those of its strings and comments too. It leaves out attributes.
func Words(text string) map[string]bool {
	words := map[string]bool{}
	for dotted := range strings.FieldsFuncSeq(text, func(r rune) bool { return r != '.' && notWord(r) }) {
		word, _, _ := strings.Cut(dotted, ".")
		words[word] = true
	}
	return words
}

// UsesModule reports whether masked code has the name, followed by a dot.
func UsesModule(masked, name string) bool { return mentions(masked, name+".") }

var importLine = regexp.MustCompile(`(?m)^(?:from +(\w+)[\w.]* +import\b|import +([\w., ]+))`)

// Imports lists the packages that Python code imports whenever it is loaded.
func Imports(code string) (modules []string) {
	if !strings.Contains(code, "import") {
		return nil
	}
	for _, match := range importLine.FindAllStringSubmatch(Mask(code, "python"), -1) {
		for clause := range strings.SplitSeq(match[1]+match[2], ",") {
			if words := strings.FieldsFunc(clause, notWord); len(words) > 0 {
				modules = append(modules, words[0])
			}
		}
	}
	return modules
}

var (
	// binders capture the names that Python statements give values to.
	binders = regexp.MustCompile(`(?m)\bdef +(\w+) *\(([^)]*)|\bclass +(\w+)|\bfor +([\w, ()]+?) +in\b|\bas +(\w+)|` +
		`\blambda\b([^:\n]*):|\bimport +(\([^)]*|[\w., ]+)|(\w+) *:=|` +
		`(?:^|[;:])[ \t]*((?:[\w, ()*]+= *)*[\w, ()*]+)(?::[^=\n]+)?=(?:[^=]|$)`)
	// notParameter is an annotation or a default, which only uses names.
	notParameter = regexp.MustCompile(`[:=][^,]*`)
	outerNames   = regexp.MustCompile(`\bglobal +([\w, ]+)`)
	usedName     = regexp.MustCompile(`\.?[\pL_][\pL\pN_]*`)

	builtIn = Words(`
		BaseException BaseExceptionGroup Ellipsis Exception ExceptionGroup False GeneratorExit KeyboardInterrupt
		None NotImplemented StopAsyncIteration StopIteration SystemExit True __file__ __name__ abs aiter all and
		anext any as ascii assert async await bin bool break breakpoint bytearray bytes callable chr class
		classmethod compile complex continue def del delattr dict dir divmod elif else enumerate eval except exec
		exit filter finally float for format from frozenset getattr global globals hasattr hash hex id if import in
		input int is isinstance issubclass iter lambda len list locals map max memoryview min next nonlocal not
		object oct open or ord pass pow print property quit raise range repr return reversed round set setattr slice
		sorted staticmethod str sum super try tuple type vars while with yield zip`)
	// notTarget finds what only looks assigned to: a call whose "=" is an argument's, or the head of a block.
	notTarget  = regexp.MustCompile(`\w\(|^\s*(if|elif|else|while|for|with|try|except|assert|return)\b`)
	fromModule = regexp.MustCompile(`\bfrom +[\w.]+ +import\b`)
)

// Bound is the set of names to which masked Python code gives a value, at any depth.
func Bound(masked string) map[string]bool {
	const parameters, lambda, assigned = 2, 6, 9
	bound := map[string]bool{}
	for _, match := range binders.FindAllStringSubmatch(masked, -1) {
		match[parameters] = notParameter.ReplaceAllString(match[parameters], "")
		match[lambda] = notParameter.ReplaceAllString(match[lambda], "")
		if at := notTarget.FindStringIndex(match[assigned]); at != nil {
			match[assigned] = match[assigned][:max(0, strings.LastIndexByte(match[assigned][:at[0]], '='))]
		}
		for _, names := range match[1:] {
			for name := range strings.FieldsFuncSeq(names, notWord) {
				bound[name] = !builtIn[name]
			}
		}
	}
	return bound
}

// Used is the set of names in masked Python code, without attributes, keywords and built-in names.
func Used(masked string) map[string]bool {
	used := map[string]bool{}
	for _, name := range usedName.FindAllString(fromModule.ReplaceAllString(masked, ""), -1) {
		if name[0] != '.' && !builtIn[name] {
			used[name] = true
		}
	}
	return used
}

// Free is the set of names that masked Python code needs from elsewhere.
func Free(masked string) map[string]bool {
	free := Used(masked)
	for name := range Bound(masked) {
		delete(free, name)
	}
	for _, match := range outerNames.FindAllStringSubmatch(masked, -1) {
		for name := range Words(match[1]) {
			free[name] = true
		}
	}
	return free
}
