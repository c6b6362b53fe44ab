"""Formulas as trees: their parts, and how they are written for multiact and for PyTorch."""

import ast
from collections.abc import Callable, Iterator, Mapping

from multiact.errors import InputError
from multiact.spec import formula
from multiact.spec.activation import CATALOGUE
from multiact.spec.formula import FUNCTIONS, SYMBOLS, Call, Term, operands_of

Place = tuple[int, ...]  # the way from a term's root to one of its parts
_NODES = {symbol: node for node, symbol in SYMBOLS.items()}
_BY_PATH = {function.path: name for name, function in FUNCTIONS.items()}


def size_of(term: Term) -> int:
    return 1 + sum(map(size_of, term.arguments)) if isinstance(term, Call) else 0


def parts_of(term: Term, place: Place = ()) -> Iterator[tuple[Place, Term]]:
    """All but the options of functions, which must stay plain numbers."""
    yield place, term
    if isinstance(term, Call):
        for index, argument in enumerate(term.arguments[: operands_of(term.function)]):
            yield from parts_of(argument, (*place, index))


def with_part(term: Term, place: Place, part: Term) -> Term:
    if not place:
        return part
    assert isinstance(term, Call)
    arguments = list(term.arguments)
    arguments[place[0]] = with_part(arguments[place[0]], place[1:], part)
    return Call(term.function, tuple(arguments))


def term_of(entry: str) -> Term:
    """Of a formula or a name in the catalogue, whose arguments are given their values."""
    known = CATALOGUE.get(entry)
    definition, values = (known.definition, known.args) if known else (entry, {})
    if formula.is_formula(definition):
        return _with_values(formula.parsed(definition), values)
    name = entry if entry in FUNCTIONS else _BY_PATH.get(definition)
    if name is None or FUNCTIONS[name].operands != 1:
        raise InputError(f"{entry} has no formula: a search builds on formulas in x and numbers")
    return Call(name, ("x",))


def as_formula(term: Term) -> str:
    return ast.unparse(_tree(term, ast.Name))


def as_pytorch(term: Term) -> str:
    """An expression that needs only `torch`."""
    return ast.unparse(
        _tree(term, lambda name: ast.Name(FUNCTIONS[name].path.replace(":", ".")), True)
    )


def _with_values(term: Term, values: Mapping[str, float]) -> Term:
    if isinstance(term, Call):
        return Call(term.function, tuple(_with_values(each, values) for each in term.arguments))
    if isinstance(term, str) and term != "x":
        if term not in values:
            raise InputError(f"a search builds on formulas in x and numbers, so {term} needs one")
        return float(values[term])
    return term


def _tree(term: Term, named: Callable[[str], ast.expr], for_pytorch: bool = False) -> ast.expr:
    if isinstance(term, str):
        return ast.Name(term)
    if isinstance(term, float):
        size = ast.Constant(int(abs(term)) if term.is_integer() else abs(term))
        return ast.UnaryOp(ast.USub(), size) if term < 0 else size
    arguments = [_tree(each, named, for_pytorch) for each in term.arguments]
    if term.function in FUNCTIONS:
        for index, each in enumerate(term.arguments[: operands_of(term.function)]):
            if for_pytorch and not formula.names_in(each):  # its functions take only tensors
                arguments[index] = ast.Call(ast.Name("x.new_tensor"), [arguments[index]], [])
        if for_pytorch and term.function == "where":
            arguments[0] = ast.Compare(arguments[0], [ast.NotEq()], [ast.Constant(0)])
        return ast.Call(named(term.function), arguments, [])
    left, right = arguments
    symbol = _NODES[term.function]()
    if isinstance(symbol, ast.cmpop):
        test = ast.Compare(left, [symbol], [right])
        return ast.BinOp(ast.Constant(1.0), ast.Mult(), test) if for_pytorch else test
    assert isinstance(symbol, ast.operator)
    is_a_negation = term.function == "*" and term.arguments[0] == -1
    return ast.UnaryOp(ast.USub(), right) if is_a_negation else ast.BinOp(left, symbol, right)
