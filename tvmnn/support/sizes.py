"""Symbolic sizes, which stand in for integers in the shapes of a model with dynamic axes.

A `SymbolicSize` is a canonical polynomial over atoms: dynamic axes, floor divisions, minima and maxima. Arithmetic
that cancels gives an `int`. Code that was written for integers handles it as follows:

- `==` is structural, and a symbolic size is true. Both select the general case, in which sizes differ and are not 0.
- An order comparison that cannot be proved takes the outcome for large sizes, and records a run-time `Guard`.
- A conversion to `int` or `float`, as in `range` or an array's shape, raises `SymbolicSizeError`.
"""

import contextlib
import dataclasses
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from tvmnn.support.errors import UnimplementedError

#: Every dynamic axis has this size where a comparison cannot be proved.
_LARGE_SIZE = 4096
_MAX_AXIS_SIZE = 2**31 - 1
_MAX_PROOF_DEPTH = 6
_ATOM_FUNCTIONS: dict[str, Callable[[int, int], int]] = {"//": operator.floordiv, "min": min, "max": max}


class SymbolicSizeError(UnimplementedError):
    """An operation needs the value of a symbolic size."""


@dataclass(frozen=True, order=True)
class Atom:
    """A dynamic axis, or a `function` of two sizes. `text` identifies it."""

    text: str
    function: str = field(default="", compare=False)
    operands: tuple[int, ...] = field(default=(), compare=False)


Monomial = tuple[Atom, ...]
Terms = dict[Monomial, int]


class Guard(NamedTuple):
    """The compiled code is valid only where `value` is not negative."""

    value: int
    condition: str


@dataclass
class Constraints:
    """What has been assumed about the dynamic axes of one model."""

    guards: dict[int, Guard] = field(default_factory=dict)
    lower_bounds: dict[Atom, int] = field(default_factory=dict)
    allows_guards: bool = True


_constraints = ContextVar[Constraints | None]("constraints", default=None)

if TYPE_CHECKING:
    _Integer = int
else:
    _Integer = object  # C code would read the value of a subclass of int without asking it.


class SymbolicSize(_Integer):
    __slots__ = ("_text", "terms")
    terms: Terms
    _text: str

    def __add__(self, other: int) -> int:
        if (other_terms := _get_operand_terms(other)) is None:
            return NotImplemented
        return _sum_terms([*self.terms.items(), *other_terms.items()])

    def __mul__(self, other: int) -> int:
        if (other_terms := _get_operand_terms(other)) is None:
            return NotImplemented
        return _sum_terms((tuple(sorted(x + y)), a * b) for x, a in self.terms.items() for y, b in other_terms.items())

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> int:
        return self * -1

    def __sub__(self, other: int) -> int:
        return self + -other

    def __rsub__(self, other: int) -> int:
        return -self + other

    def __abs__(self) -> int:
        return self if self >= 0 else -self

    def __floordiv__(self, other: int) -> int:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: int) -> int:
        return _floor_divide(other, self)

    def __mod__(self, other: int) -> int:
        return self - self // other * other

    def __rmod__(self, other: int) -> int:
        return other - other // self * self

    def __ge__(self, other: int) -> bool:
        return _decide_nonnegative(self - other)

    def __gt__(self, other: int) -> bool:
        return _decide_nonnegative(self - other - 1)

    def __le__(self, other: int) -> bool:
        return not self > other

    def __lt__(self, other: int) -> bool:
        return not self >= other

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SymbolicSize) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __repr__(self) -> str:
        return self._text

    def _reject_conversion(self, *_: object) -> NoReturn:
        raise SymbolicSizeError(f"the size {self} must be known at compile time")

    __index__ = __float__ = __truediv__ = __rtruediv__ = _reject_conversion
    to_builtins = __repr__


def create_symbol(name: str) -> int:
    """The size of a dynamic axis, which may be 0. `name` must be an identifier."""
    return _sum_terms([((Atom(name),), 1)])


def is_symbolic(*items: object) -> bool:
    """Whether any item is a symbolic size, or a sequence or a dataclass that holds one."""
    return _constraints.get() is not None and any(map(_contains_symbol, items))


def _contains_symbol(item: Any) -> bool:
    if dataclasses.is_dataclass(item):
        return any(_contains_symbol(getattr(item, member.name)) for member in dataclasses.fields(item))
    return any(map(_contains_symbol, item)) if isinstance(item, tuple | list) else isinstance(item, SymbolicSize)


def as_size(value: Any) -> int:
    return value if isinstance(value, SymbolicSize) else operator.index(value)


def get_terms(size: int) -> Terms:
    return size.terms if isinstance(size, SymbolicSize) else {(): operator.index(size)}


def estimate_size(size: int, axis_size: int = 64) -> int:
    """The value of `size` if every dynamic axis has `axis_size`. It is for heuristics, and records no guard."""
    if not isinstance(size, SymbolicSize):
        return size

    def estimate_atom(atom: Atom) -> int:
        if not atom.function:
            return axis_size
        first, second = (estimate_size(operand, axis_size) for operand in atom.operands)
        return _ATOM_FUNCTIONS[atom.function](first, second or int(atom.function == "//"))

    return sum(factor * math.prod(map(estimate_atom, atoms)) for atoms, factor in size.terms.items())


def min_size(first: int, second: int) -> int:
    """Unlike `min`, it records no guard."""
    return _select_size("min", first, second)


def max_size(first: int, second: int) -> int:
    return _select_size("max", first, second)


def divide_terms(dividend: int, divisor: int) -> tuple[int, int]:
    """A quotient and a remainder, by polynomial division. For integers it is `divmod`."""
    if not isinstance(dividend, SymbolicSize) and not isinstance(divisor, SymbolicSize):
        return divmod(dividend, divisor)
    leading, leading_factor = next(iter(get_terms(divisor).items()))
    quotient = remainder = 0
    while dividend != 0:
        atoms, factor = next(iter(get_terms(dividend).items()))
        cofactors = _remove_atoms(atoms, leading)
        if cofactors is None or (atoms and factor % leading_factor) or not factor // leading_factor:
            term = _sum_terms([(atoms, factor)])
            remainder, dividend = remainder + term, dividend - term
        else:
            term = _sum_terms([(cofactors, factor // leading_factor)])
            quotient, dividend = quotient + term, dividend - term * divisor
    return quotient, remainder


@contextlib.contextmanager
def collect_constraints() -> Iterator[Constraints]:
    """Symbolic sizes may only be used inside this context."""
    token = _constraints.set(constraints := Constraints())
    try:
        yield constraints
    finally:
        _constraints.reset(token)


def try_without_guards(function: Callable[..., Any], *arguments: object) -> Any:
    """Calls an optimization. Returns None if it needs a guard, or the value of a symbolic size."""
    if (constraints := _constraints.get()) is None:
        return function(*arguments)
    allowed_guards, constraints.allows_guards = constraints.allows_guards, False
    try:
        return function(*arguments)
    except SymbolicSizeError:
        return None
    finally:
        constraints.allows_guards = allowed_guards


def require_nonnegative(value: int, condition: str = "") -> None:
    """Records a guard, unless `value` is provably not negative."""
    if is_nonnegative(value):
        return
    condition, constraints = condition or f"{value} >= 0", _constraints.get()
    if not (constraints and constraints.allows_guards) or is_nonnegative(-value - 1):
        raise SymbolicSizeError(f"cannot assume that {condition}")
    constraints.guards.setdefault(value, Guard(value, condition))
    (atoms, factor), *others = get_terms(value).items()
    if len(atoms) == 1 and factor > 0 and not any(other_atoms for other_atoms, _ in others):
        constraints.lower_bounds[atoms[0]] = -(get_terms(value).get((), 0) // factor)


def require_equal(first: int, second: int) -> None:
    for difference in (first - second, second - first):
        require_nonnegative(difference, f"{first} == {second}")


def assume_equal(first: int, second: int) -> bool:
    """For validation: False only if the sizes provably differ. Otherwise a guard checks that they are equal."""
    if is_nonnegative(first - second - 1) or is_nonnegative(second - first - 1):
        return False
    require_equal(first, second)
    return True


def is_known_equal(first: int, second: int) -> bool:
    return is_nonnegative(first - second) and is_nonnegative(second - first)


def is_nonnegative(value: int, depth: int = _MAX_PROOF_DEPTH) -> bool:
    """Whether `value` >= 0 follows from the recorded guards. An atom that prevents a proof is replaced by a bound."""
    if not isinstance(value, SymbolicSize):
        return value >= 0
    if (constraints := _constraints.get()) and value in constraints.guards:
        return True
    if (bound := _find_lower_bound(value)) is not None and bound >= 0:
        return True
    compound_atoms = {atom for atoms in value.terms for atom in atoms if atom.function}
    if not depth or not compound_atoms:
        return False
    atom = max(compound_atoms, key=lambda atom: (len(atom.text), atom))
    coefficient, remainder = divide_terms(value, _sum_terms([((atom,), 1)]))
    is_increasing, (first, second) = is_nonnegative(coefficient, 0), atom.operands
    if not (is_increasing or is_nonnegative(-coefficient, 0)):
        return False
    if atom.function == "//":
        if isinstance(second, SymbolicSize):
            return False
        # The sum is an integer, so a bound above -1 suffices.
        scaled = coefficient * (first - (second - 1) * is_increasing) + remainder * second
        return is_nonnegative(scaled + second - 1, depth - 1)
    combine = any if is_increasing == (atom.function == "max") else all
    return combine(is_nonnegative(coefficient * operand + remainder, depth - 1) for operand in atom.operands)


def _decide_nonnegative(value: int) -> bool:
    if is_nonnegative(-value - 1):
        return False
    if is_nonnegative(value):
        return True
    holds = estimate_size(value, _LARGE_SIZE) >= 0
    require_nonnegative(value if holds else -value - 1)
    return holds


def _find_lower_bound(value: int) -> int | None:
    """Expands the polynomial about its atoms' lower bounds. None unless it increases from there."""
    shifted = 0
    for atoms, factor in get_terms(value).items():
        for atom in atoms:
            if (bound := _find_atom_bound(atom)) is None:
                return None
            factor = factor * _sum_terms([((atom,), 1), ((), bound)])
        shifted += factor
    terms = get_terms(shifted)
    return terms.get((), 0) if all(factor > 0 for atoms, factor in terms.items() if atoms) else None


def _find_atom_bound(atom: Atom) -> int | None:
    if (constraints := _constraints.get()) and atom in constraints.lower_bounds:
        return constraints.lower_bounds[atom]
    if not atom.function:
        return 0
    first, second = map(_find_lower_bound, atom.operands)
    if first is None or second is None:
        return (second if first is None else first) if atom.function == "max" else None
    if atom.function == "//" and isinstance(atom.operands[1], SymbolicSize):
        return 0 if min(first, second) >= 0 else None
    return _ATOM_FUNCTIONS[atom.function](first, second)


def _get_operand_terms(operand: Any) -> Terms | None:
    if isinstance(operand, float):
        raise SymbolicSizeError(f"cannot combine a dynamic size with the float {operand}")
    return get_terms(operand) if hasattr(operand, "__index__") and not getattr(operand, "shape", ()) else None


def _sum_terms(terms: Iterable[tuple[Monomial, int]]) -> int:
    """The terms of the result are in a monomial order, with the leading term first."""
    sums = defaultdict[Monomial, int](int)
    for atoms, factor in terms:
        sums[atoms] += factor
    ordered = sorted((item for item in sums.items() if item[1]), key=lambda item: (-len(item[0]), item[0]))
    if not ordered or not ordered[0][0]:
        return sums[()]
    size = SymbolicSize()
    texts = ["*".join([str(x)] * (x != 1 or not atoms) + [atom.text for atom in atoms]) for atoms, x in ordered]
    size.terms, size._text = dict(ordered), "+".join(texts).replace("-1*", "-").replace("+-", "-")
    return size


def _remove_atoms(atoms: Monomial, removed: Monomial) -> Monomial | None:
    remaining = list(atoms)
    for atom in removed:
        if atom not in remaining:
            return None
        remaining.remove(atom)
    return tuple(remaining)


def _create_atom(function: str, first: int, second: int) -> int:
    operands = [f"({x})" if function == "//" and not str(x).isalnum() else str(x) for x in (first, second)]
    text = f"({'//'.join(operands)})" if function == "//" else f"{function}({','.join(operands)})"
    return _sum_terms([((Atom(text, function, (first, second)),), 1)])


def _select_size(function: str, first: int, second: int) -> int:
    for smaller, larger in ((first, second), (second, first)):
        if is_nonnegative(larger - smaller):
            return smaller if function == "min" else larger
    return _create_atom(function, *sorted((first, second), key=str))


def _floor_divide(dividend: int, divisor: int) -> int:
    if not isinstance(divisor, SymbolicSize) and divisor < 0:
        return -dividend // -divisor
    quotient, remainder = divide_terms(dividend, divisor)
    if isinstance(divisor, SymbolicSize):
        if remainder == 0:
            return quotient
        require_nonnegative(divisor - 1)
        return _create_atom("//", dividend, divisor)
    if not isinstance(remainder, SymbolicSize):
        return quotient
    constant, variable_terms = remainder.terms.get((), 0), [item for item in remainder.terms.items() if item[0]]
    (atoms, factor), *others = variable_terms
    if not others and factor == 1 and len(atoms) == 1 and atoms[0].function == "//":
        numerator, denominator = atoms[0].operands
        if not isinstance(denominator, SymbolicSize):
            return quotient + (numerator + constant * denominator) // (denominator * divisor)
    common = math.gcd(divisor, *(factor for _, factor in variable_terms))
    reduced = _sum_terms((atoms, factor // common) for atoms, factor in remainder.terms.items())
    return quotient + _create_atom("//", reduced, divisor // common)


@dataclass(frozen=True)
class SymbolicRange:
    """A `range` with a symbolic bound."""

    start: int
    stop: int
    step: int


def make_range(start: int, stop: int, step: int = 1) -> range:
    range_type: Any = SymbolicRange if is_symbolic(start, stop) else range
    return range_type(start, stop, step)


def count_range(indices: range) -> int:
    return max_size(-((indices.start - indices.stop) // indices.step), 0)


def slice_indices(size: int, entry: slice) -> range:
    """`range(size)[entry]`."""
    if not is_symbolic(size, entry.start, entry.stop):
        return range(size)[entry]
    step = entry.step or 1
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def clamp_index(index: int | None, default: int) -> int:
        if index is None:
            return default
        if not is_symbolic(index) and abs(index) >= _MAX_AXIS_SIZE:
            return high if index > 0 else low
        return max_size(index + size, low) if index < 0 else min_size(index, high)

    start, stop = map(clamp_index, (entry.start, entry.stop), (low, high) if step > 0 else (high, low))
    return make_range(start, stop, step)
