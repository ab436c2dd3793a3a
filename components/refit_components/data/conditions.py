"""The grammar of `data.where`: comparisons of a column with constants, joined by `and`, `or` and `not`."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

_OPERATORS = {
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
}
_SIGNS = dict(zip(_OPERATORS.values(), ("==", "!=", "<", "<=", ">", ">="), strict=True))
_NEGATED_LOWER_BOUNDS = {"greater": "less_equal", "greater_equal": "less"}
_QUOTED_OR_BARE_EQUALS = re.compile(r"""("[^"]*"|'[^']*')|`([^`]+)`|(?<![<>=!])=(?!=)""")


@dataclass(frozen=True)
class Comparison:
    """A comparison of a column with a constant, such as `Quantity > 0`."""

    column: str
    operator: str  # the name of an Arrow function
    value: str | float | None


@dataclass(frozen=True)
class Junction:
    """Conditions that are joined by `and` or `or`, or one that is negated by `not`."""

    operator: str  # "and", "or" or "not"
    parts: tuple[Comparison | Junction, ...]


def parse_condition(text: str) -> Comparison | Junction:
    """Parses a condition, or raises ValueError. Python's parser reads it, but nothing is ever evaluated."""
    quoted_names: dict[str, str] = {}

    def rewrite(match: re.Match[str]) -> str:
        """Turns what is not Python into Python: a name in backticks, and a single `=`. Quoted text stays as it is."""
        if match[2]:
            quoted_names[name := f"_column_{len(quoted_names)}"] = match[2]
            return name
        return match[1] or "=="

    def constant(node: ast.expr) -> str | float | None:
        if isinstance(node, ast.Name) and node.id.lower() in ("true", "false"):
            return node.id.lower() == "true"
        value = ast.literal_eval(node)
        if not isinstance(value, str | int | float | None):
            raise ValueError
        return value

    def build(node: ast.expr) -> Comparison | Junction:
        match node:
            case ast.BoolOp(operator, parts):
                return Junction(type(operator).__name__.lower(), tuple(map(build, parts)))
            case ast.UnaryOp(ast.Not(), part):
                return Junction("not", (build(part),))
            case ast.Compare(ast.Name(name), [ast.In() | ast.NotIn() as op], [ast.List(items) | ast.Tuple(items)]):
                # `x in [a, b]` is `x == a or x == b`, and `not in` is its negation.
                joiner, test = ("or", "equal") if isinstance(op, ast.In) else ("and", "not_equal")
                column = quoted_names.get(name, name)
                return Junction(joiner, tuple(Comparison(column, test, constant(item)) for item in items))
            case ast.Compare(ast.Name(name), [op], [value]) if type(op) in _OPERATORS:
                return Comparison(quoted_names.get(name, name), _OPERATORS[type(op)], constant(value))
        raise ValueError

    try:
        return build(ast.parse(_QUOTED_OR_BARE_EQUALS.sub(rewrite, text.strip()), mode="eval").body)
    except (SyntaxError, ValueError, TypeError, RecursionError):
        raise ValueError(
            f"cannot read the condition {text!r}; write it like Quantity > 0, `unit price` <= 5 "
            "or Country in ['France', 'Spain'], joined by `and`, `or` and `not`"
        ) from None


def condition_columns(condition: Comparison | Junction) -> list[str]:
    """Returns the names of the columns that a condition tests."""
    if isinstance(condition, Comparison):
        return [condition.column]
    return [column for part in condition.parts for column in condition_columns(part)]


def without_upper_bounds(text: str, is_lifted: Callable[[Comparison], bool]) -> str | None:
    """Returns a condition as it is once some of its upper bounds hold for every row, or None if nothing is left of it.

    `is_lifted` is asked of each upper bound, which it gets with `less` or `less_equal` however it was written.
    """

    def rest(condition: Comparison | Junction, negated: bool) -> Comparison | Junction | None:
        if isinstance(condition, Comparison):
            operator = _NEGATED_LOWER_BOUNDS.get(condition.operator, "") if negated else condition.operator
            is_bound = operator.startswith("less") and condition.value is not None
            return None if is_bound and is_lifted(replace(condition, operator=operator)) else condition
        parts = [rest(part, negated != (condition.operator == "not")) for part in condition.parts]
        kept = tuple(filter(None, parts))
        # Under a negation, `or` is what needs all its parts (De Morgan).
        needs_all = condition.operator == ("or" if negated else "and")
        return Junction(condition.operator, kept) if len(kept) == len(parts) or (kept and needs_all) else None

    whole = parse_condition(text)
    left = rest(whole, negated=False)
    return text if left == whole else condition_text(left) if left else None


def condition_text(condition: Comparison | Junction) -> str:
    """Writes a condition so that `parse_condition` reads it back."""
    if isinstance(condition, Comparison):
        column = condition.column if condition.column.isidentifier() else f"`{condition.column}`"
        return f"{column} {_SIGNS[condition.operator]} {condition.value!r}"
    parts = [f"({condition_text(part)})" for part in condition.parts]
    return f"not {parts[0]}" if condition.operator == "not" else f" {condition.operator} ".join(parts)
