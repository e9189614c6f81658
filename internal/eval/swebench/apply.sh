#!/bin/bash
# usage: apply.sh SEAL FIND-EXPRESSION...
#
# Applies a patch as SWE-bench's harness does, puts back the files that the expression matches, and runs the tests.
set -o pipefail
seal=$1 patch=/tmp/patch.diff
shift
expression=("$@")

protected() { find . -path ./.git -prune -o "${expression[@]}" ! -type d -print0; }

start_over() {
	git checkout -- .
	git clean -fd
	return 0
}

apply() {
	git apply --verbose $patch ||
		{ start_over && git apply --verbose --3way $patch; } ||
		{ start_over && git apply --verbose --reject $patch; } ||
		{ start_over && patch --batch --forward --fuzz=5 -p1 -i $patch; } ||
		git apply --check --reverse $patch
}

cd /testbed && saved=$(mktemp) && protected | tar -cf "$saved" --null -T - || exit
if ! apply || ! protected | xargs -0 rm -f || ! tar -xf "$saved"; then
	echo ">>>>> Patch Apply Failed$seal"
	exit 1
fi
rm "$saved"
echo ">>>>> Applied Patch$seal"
# The names of Django's tests depend on the order of its output, as it is with Python's usual buffers.
unset PYTHONUNBUFFERED
bash /eval.sh
# Only a job that fails is told that the kernel has killed one of its processes for memory.
exit 1
