"""Describes a result so that it can be compared outside the container."""
import hashlib
import marshal
import struct
from itertools import chain
from typing import Any, Iterator, Sequence, Tuple

ATOMS = {int, str, bytes, type(None)}
SEQUENCES = {list, tuple}
SETS: Tuple[type, ...] = (set, frozenset, type({}.keys()), type({}.items()))
CHUNK = 4096


def pack(value: Any) -> bytes:
    return marshal.dumps(value, 2)  # later versions depend on which objects are shared


def already_plain(items: Sequence[Any]) -> bool:
    kinds = set(map(type, items))
    return kinds <= ATOMS or (kinds <= SEQUENCES and already_plain(list(chain.from_iterable(items))))


def plain(value: Any) -> Any:
    """Gives one form to all values that are ==, without asking the value's own __eq__."""
    kind = type(value)
    if kind in ATOMS:
        return value
    if isinstance(value, float):
        return int(value) if value.is_integer() else float(value)
    if isinstance(value, (list, tuple)):
        if kind in SEQUENCES and already_plain(value):
            return value
        items = [
            item if type(item) is int else int(item) if type(item) is float and item.is_integer() else plain(item)
            for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, dict):
        return {"dict": sorted(pack(plain(pair)) for pair in value.items())}
    if isinstance(value, SETS):
        return {"set": sorted(pack(plain(item)) for item in value)}
    if isinstance(value, complex):
        return {"complex": plain([value.real, value.imag])} if value.imag else plain(value.real)
    if isinstance(value, bytearray):
        return bytes(value)
    if kind.__module__ == "numpy" and value.ndim == 0:
        return plain(value.item())
    if kind.__module__ in ("fractions", "decimal"):
        if value == int(value):
            return int(value)
        return float(value) if value == float(value) else {"ratio": value.as_integer_ratio()}
    raise TypeError(kind.__name__)


def describe(value: Any) -> str:
    """Returns the digest, a tab, and a preview."""
    try:
        if isinstance(value, (list, tuple)) and len(value) > CHUNK:  # some results take a gigabyte
            digest = hashlib.sha256()
            for start in range(0, len(value), CHUNK):
                digest.update(pack(plain(value[start:start + CHUNK])))
            return f"{digest.hexdigest():.20}\ta {type(value).__name__:.40} of {len(value)} items"
        data = pack(plain(value))
        preview = one_line(ascii(value), 100) if len(data) < 400 else f"a large {type(value).__name__:.40}"
        return f"{hashlib.sha256(data).hexdigest():.20}\t{preview}"
    except (TypeError, ValueError, ArithmeticError, AttributeError, RecursionError):
        return f"?\ta {type(value).__name__:.40} that is not plain data"


def one_line(text: str, size: int) -> str:
    return text[:size].replace("\n", " ").replace("\t", " ").replace("\0", " ")


def numbers(value: Any) -> str:
    """Returns the value's type and, if it holds only numbers, its shape and their bits."""
    def words(part: Any) -> Iterator[str]:
        if isinstance(part, (list, tuple)):
            yield "["
            for item in part:
                yield from words(item)
            yield "]"
        else:
            yield struct.pack(">d", part).hex()

    name = "type:" + type(value).__name__
    try:
        return " ".join([name, *words(value)])
    except (struct.error, OverflowError, RecursionError):
        return name


def is_floats(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return bool(value) and all(isinstance(item, float) for item in value)
    return isinstance(value, float)
