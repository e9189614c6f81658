from span import span

assert span(1, 3) == [1, 2, 3]
assert span(5, 5) == [5]
