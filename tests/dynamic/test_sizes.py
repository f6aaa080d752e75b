"""Random expressions of symbolic sizes, against the same expressions of integers."""

import itertools
import operator
import random

from tvmnn.compiler.dynamic.registers import RegisterFile
from tvmnn.support import sizes

COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge]
SLICE_BOUNDS = [None, -(2**63), -3, -1, 0, 1, 4, 2**63 - 1]


def draw_expression(rng, depth):
    """Returns a function of two sizes, which may be symbolic."""
    constant = rng.randint(-4, 6)
    if not depth:
        return rng.choice([lambda x, y: x, lambda x, y: y, lambda x, y: constant])
    first, second = (draw_expression(rng, rng.randrange(depth)) for _ in range(2))
    comparison = rng.choice(COMPARISONS)
    entry = slice(rng.choice(SLICE_BOUNDS), rng.choice(SLICE_BOUNDS), rng.choice([1, 2, -1, -3]))
    function = rng.choice(
        [
            *(operator.add, operator.sub, operator.mul, sizes.min_size, sizes.max_size),
            lambda a, b: a // (constant or 8),
            lambda a, b: a % (constant or 8),
            lambda a, b: a // (sizes.max_size(b, 0) + 1),
            lambda a, b: a if comparison(a, b) else b + 1,
            lambda a, b: sizes.count_range(sizes.slice_indices(sizes.max_size(a, 0), entry)),
        ]
    )
    return lambda x, y: function(first(x, y), second(x, y))


def test_value_is_exact_wherever_the_guards_hold():
    rng, checked_count, guarded_count = random.Random(0), 0, 0
    for _ in range(400):
        expression, symbols = draw_expression(rng, 6), tuple(map(sizes.create_symbol, "xy"))
        with sizes.collect_constraints() as constraints:
            value, registers = expression(*symbols), RegisterFile([symbols])
            program = registers.build_program(constraints.guards.values(), [(value,)], 0)
        for point in itertools.product([0, 1, 2, 3, 7, 32], repeat=2):
            values = program.evaluate_registers([point])
            if program.find_failed_guard(values):
                guarded_count += 1
            else:
                assert values[program.output_shapes[0][0]] == expression(*point), (value, point)
                checked_count += 1
    assert checked_count > 5 * guarded_count > 0


def test_equal_sizes_have_one_form():
    with sizes.collect_constraints() as constraints:
        x, y = map(sizes.create_symbol, "xy")
        assert ((x + 1) // 2 + 1) // 2 == (x + 3) // 4
        assert (x + 1) * y * 12 // (4 * x + 4) == 3 * y
        assert sizes.min_size(x, 512) <= x and 2 * (x // 2) <= x
        assert not constraints.guards
