"""Rewriting a notebook's shell lines and magics as Python, with every line keeping its number."""
from __future__ import annotations

import re

# The built-in name under which the rewritten code finds the interpreter's Magics.
MAGICS = "__magics__"

_CELL_MAGIC = re.compile(r"(\s*)%%(\w+)[ \t]*(.*)\n?")
_SPECIAL_LINE = re.compile(r"""(?x)
    (?P<before> [ \t]* (?: [\w.]+ (?:[ \t]*,[ \t]*[\w.]+)* [ \t]* = [ \t]* )? )
    (?: (?P<shell> !(?!=) ) | %(?P<magic> %?[A-Za-z_]\w* ) | (?P<bare> pip ) (?=[ \t]+(?:install|list|show|freeze)\b) )
    (?P<rest> (?:\\\n|.)* )""")
_TOKEN = re.compile(r"""(?xs)
      \#[^\n]* | \\\n | [^\#\\'"()\[\]{}\n]+
    | ('{3}|"{3}) (?:\\.|(?!\1)[^\\])* \1?
    | (['"]) (?:\\.|(?!\2)[^\\\n])* \2?
    | .""")


def to_python(source: str) -> str:
    source = source.replace("\r\n", "\n")
    if cell := _CELL_MAGIC.match(source):
        blank = "\n" * cell[1].count("\n")
        return f"{blank}{MAGICS}.cell({cell[2]!r}, {cell[3].strip()!r}, {source[cell.end():]!r}, {len(blank) + 1})"
    pieces, start = [], 0
    while start < len(source):
        if special := _SPECIAL_LINE.match(source, start):
            end = special.end()
            pieces.append(_call(special) + "\n" * special[0].count("\n"))
        else:
            end = _end_of_statement(source, start)
            pieces.append(source[start:end])
        start = end
    return "".join(pieces)


def _call(line: re.Match[str]) -> str:
    before, rest = line["before"], line["rest"].replace("\\\n", " ").strip()
    if line["shell"]:
        return f"{before}{MAGICS}.{'output_of' if '=' in before else 'shell'}({rest!r})"
    return f"{before}{MAGICS}.line({line['magic'] or line['bare']!r}, {rest!r})"


def _end_of_statement(source: str, start: int) -> int:
    """Passes over strings and brackets, inside which a line that starts with % or ! is Python's."""
    depth = 0
    for token in _TOKEN.finditer(source, start):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if token[0] == "\n" and depth <= 0:
            return token.end()
    return len(source)
