from median import median

assert median([3, 1, 2]) == 2
assert median([4, 1, 2, 3]) == 2.5
