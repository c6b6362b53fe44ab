"""Formulas in `x`. They are parsed against a list of operations, and never run as Python."""

import ast
import math
from functools import cache
from typing import NamedTuple

from multiact.errors import InputError, unknown

MOST_CHARACTERS, MOST_OPERATIONS = 2000, 200
CONSTANTS = {"pi": math.pi, "e": math.e}


class Function(NamedTuple):
    path: str
    operands: int = 1
    options: int = 0  # how many plain numbers may follow the operands


_MATHEMATICS = (
    "abs asinh atan cos cosh erf exp expm1 floor log log1p relu sigmoid sign sin sinh sqrt square "
    "tan tanh"
)
_LAYERS = "gelu hardsigmoid hardswish logsigmoid mish relu6 selu silu softsign tanhshrink"
_LAYERS_WITH_AN_OPTION = "celu elu hardshrink leaky_relu softplus softshrink"
FUNCTIONS = {
    **{name: Function(f"torch:{name}") for name in _MATHEMATICS.split()},
    **{name: Function(f"torch.nn.functional:{name}") for name in _LAYERS.split()},
    **{n: Function(f"torch.nn.functional:{n}", options=1) for n in _LAYERS_WITH_AN_OPTION.split()},
    "hardtanh": Function("torch.nn.functional:hardtanh", options=2),
    **dict.fromkeys(("max", "maximum"), Function("torch:maximum", 2)),
    **dict.fromkeys(("min", "minimum"), Function("torch:minimum", 2)),
    "pow": Function("torch:pow", 2),
    "clamp": Function("torch:clamp", 3),
    "where": Function("torch:where", 3),
}
SYMBOLS: dict[type[ast.AST], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.Pow: "**",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}


class Call(NamedTuple):
    """One of FUNCTIONS, or a symbol such as `*`, with its arguments."""

    function: str
    arguments: tuple["Term", ...]


Term = Call | str | float  # text is `x` or a free name


@cache
def is_formula(text: str) -> bool:
    """Whether it is neither a name nor an import path."""
    steps = text.replace(":", ".").split(".")
    return text == "x" or not all(step.isidentifier() for step in steps)


@cache
def parsed(text: str) -> Term:
    if len(text) > MOST_CHARACTERS:
        raise InputError(f"a formula may have {MOST_CHARACTERS:,} characters, not {len(text):,}")
    try:
        # Papers write powers as ^, and a formula copied from one has typographic signs.
        plain = text.replace("^", "**").translate(str.maketrans("−·×", "-**"))
        tree = ast.parse(plain.strip(), mode="eval").body
        operations = sum(
            isinstance(node, ast.Call | ast.BinOp | ast.UnaryOp | ast.Compare)
            for node in ast.walk(tree)
        )
        if operations > MOST_OPERATIONS:
            raise InputError(f"it has {operations} operations, and the limit is {MOST_OPERATIONS}")
        term = _term(tree)
        if "x" not in names_in(term):
            raise InputError("it does not use x")
    except SyntaxError as error:
        raise InputError(f"cannot read the formula {text!r}: {error.msg}") from None
    except InputError as error:
        raise InputError(f"in the formula {text!r}: {error}") from None
    return term


def operands_of(function: str) -> int:
    """How many a function or a symbol takes, not counting its options."""
    return FUNCTIONS[function].operands if function in FUNCTIONS else 2


def names_in(term: Term) -> set[str]:
    if isinstance(term, Call):
        return set().union(*map(names_in, term.arguments))
    return {term} if isinstance(term, str) else set()


def _term(node: ast.AST) -> Term:
    match node:
        case ast.Constant(value=int() | float() as number) if not isinstance(number, bool):
            if abs(number) > 1e38:
                raise InputError("a number is too large for float32")
            return float(number)
        case ast.Name(id=name) if name in FUNCTIONS:
            raise InputError(f"{name} is a function: write {name}(x)")
        case ast.Name(id=name):
            return CONSTANTS.get(name, name)
        case ast.UnaryOp(op=ast.UAdd(), operand=operand):
            return _term(operand)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            term = _term(operand)
            return -term if isinstance(term, float) else Call("*", (-1.0, term))
        case ast.BinOp(left, symbol, right) | ast.Compare(left, [symbol], [right]) if (
            type(symbol) in SYMBOLS
        ):
            return Call(SYMBOLS[type(symbol)], (_term(left), _term(right)))
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
            return _call(name, tuple(map(_term, arguments)))
        case ast.Call(func=ast.Attribute(attr=name)) if name in FUNCTIONS:
            raise InputError(f"write {name}(...), with nothing before it")
    raise InputError(
        f"{ast.unparse(node)} is not allowed. A formula has x, numbers, names, "
        f"{' '.join(SYMBOLS.values())} and functions with their arguments in order"
    )


def _call(name: str, arguments: tuple[Term, ...]) -> Call:
    if name not in FUNCTIONS:
        raise unknown("function", name, FUNCTIONS)
    _, operands, options = FUNCTIONS[name]
    if not operands <= len(arguments) <= operands + options:
        allowed = f"{operands} to {operands + options}" if options else operands
        raise InputError(f"the count of arguments of {name} is {allowed}, not {len(arguments)}")
    if any("x" in names_in(option) for option in arguments[operands:]):
        raise InputError(f"only the first argument of {name} may depend on x")
    return Call(name, arguments)


def names_in_options(term: Term) -> set[str]:
    """Free names where PyTorch wants a plain number, so that they cannot be learnt."""
    if not isinstance(term, Call):
        return set()
    operands = operands_of(term.function)
    inner = map(names_in_options, term.arguments[:operands])
    return set().union(*inner, *map(names_in, term.arguments[operands:]))
