#!/bin/bash
if diff /tests/expected.txt /app/top.txt; then
	echo 1 >/logs/verifier/reward.txt
else
	echo 0 >/logs/verifier/reward.txt
fi
