# The compiled standard library, and the lists through which Go's compiler and linker find it.
# With those, a program needs no go command, which takes longer than both together.
GOCACHE=$PWD/cache go list -export -f '{{if .Export}}packagefile {{.ImportPath}}={{.Export}}{{end}}' std >/tmp/packages
sed "s|=$PWD/|=$0/|" /tmp/packages >link.cfg
grep -Ev '^packagefile ([^=]*/)?(internal|vendor)[/=]' link.cfg >compile.cfg
ln -s "$(go env GOTOOLDIR)" tools
test -x tools/compile
test -x tools/link
