#!/bin/bash
grep -oE '[A-Za-z]+' notes.txt | tr '[:upper:]' '[:lower:]' | sort | uniq -c | sort -rn | head -n 3 | tr -d ' 0-9' >top.txt
