"""EvalPlus's rules for single problems. format/evalplus.go says which problem has which."""
import math
from typing import Any, Callable, Dict, List


def tuples(items: Any) -> List[Any]:
    return [tuple(item) for item in items]


def deep_tuple(value: Any) -> Any:
    return tuple(map(deep_tuple, value)) if isinstance(value, list) else value


# These restore the arguments that JSON cannot hold.
CONVERSIONS: Dict[str, Callable[[Any], Any]] = {
    "": lambda args: args,
    "tuples": tuples,
    "lists of tuples": lambda args: [tuples(arg) for arg in args],
    "tuples of tuples": lambda args: [tuple(tuples(arg)) for arg in args],
    "deep tuples": deep_tuple,
    "first list of tuples": lambda args: [tuples(args[0]), *args[1:]],
    "first tuple": lambda args: [tuple(args[0]), *args[1:]],
    "second tuple": lambda args: [args[0], tuple(args[1]), *args[2:]],
    "first mixed tuple": lambda args: [tuple(tuple(item) if isinstance(item, list) else item for item in args[0])],
    "first dict of tuples": lambda args: [{key: tuple(value) for key, value in args[0].items()}, *args[1:]],
    "first list of sets": lambda args: [[set(item) if isinstance(item, list) and item else {} for item in args[0]]],
    "float and complex": lambda args: [float(args[0]), complex(args[1])],
    "complex": lambda args: [complex(args[0])],
}


def is_root(args: Any, result: Any, tolerance: float) -> bool:
    return bool(abs(sum([factor * math.pow(result, power) for power, factor in enumerate(args[0])])) <= tolerance)


def is_pyramid_area(args: Any, result: Any, tolerance: float) -> bool:
    base, height = args
    area = round(base ** 2 + 2 * base * math.sqrt((base / 2) ** 2 + height ** 2))
    return isinstance(result, (int, float)) and area - tolerance <= float(result) <= area + tolerance


def is_padded_distance(args: Any, result: Any, tolerance: float) -> bool:
    width = max(len(str(number)) for number in args)
    first, second = (str(number).zfill(width) for number in args)
    return type(result) in (int, float) and result == sum(abs(int(a) - int(b)) for a, b in zip(first, second))


# These accept results other than the reference's. For "root", nothing else does.
ACCEPTS: Dict[str, Callable[[Any, Any, float], bool]] = {
    "root": is_root,
    "anything": lambda args, result, tolerance: True,
    "or zero": lambda args, result, tolerance: type(result) in (int, float, bool) and result == 0,
    "or pyramid area": is_pyramid_area,
    "or padded distance": is_padded_distance,
}


def comparable(rule: str, result: Any, is_reference: bool) -> Any:
    if rule == "set":
        return set(result)
    if rule == "not none" and (is_reference or not isinstance(result, bool)):
        return result is not None
    return result
