from slug import slug

assert slug("Hello World") == "hello-world"
assert slug("  Two  spaces ") == "two-spaces"
