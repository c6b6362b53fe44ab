"""The space of formulas in x."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from multiact.errors import InputError, naming, unknown
from multiact.search import terms
from multiact.search.candidates import Candidate, picked
from multiact.search.shapes import Shapes
from multiact.spec.activation import CATALOGUE
from multiact.spec.formula import FUNCTIONS, Call, Term, names_in, operands_of
from multiact.spec.search import Search
from multiact.worker.messages import Mark

# Plain mathematics. Division is left out, since published searches found that it mostly fails.
_DEFAULT_OPERATIONS = (
    "abs square sqrt exp expm1 log1p sin cos sinh cosh tanh asinh atan erf sigmoid softplus "
    "softsign relu add sub mul max min"
)
_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
_CONSTANTS = (-2.0, -1.0, -0.5, 0.25, 0.5, 1.0, 2.0, 3.0)
_CHANCE_OF_A_CONSTANT = 0.2

Marker = Callable[[Sequence[str]], Sequence[Mark | None]]  # None is a formula of no use


class Formulas:
    def __init__(self, search: Search, marks_of: Marker) -> None:
        self.search, self.marks_of = search, marks_of
        named = search.operations or _DEFAULT_OPERATIONS.split()
        allowed = {
            *_SYMBOLS,
            *_SYMBOLS.values(),
            *(n for n in FUNCTIONS if operands_of(n) < 3),
        }
        for name in named:
            if name not in allowed:
                raise unknown("operation in search.operations", name, allowed)
        operations = list(dict.fromkeys(_SYMBOLS.get(name, name) for name in named))
        self.by_operands = {n: [o for o in operations if operands_of(o) == n] for n in (1, 2)}
        given: list[Term] = []
        with naming("search.start"):
            for entry in search.start:
                given += _catalogue_terms() if entry == "catalogue" else [terms.term_of(entry)]
        self.shapes = Shapes()
        starts = self._marked(list(map(_candidate, given)))
        self.starts = [self._with_shape(*pair) for pair in starts.items()]
        # What has a name is a rival, and no discovery.
        named_ones = self._marked(list(map(_candidate, _catalogue_terms())))
        self.seen = {mark.function for mark in (named_ones | starts).values() if mark}

    def drawn(self, random: np.random.Generator) -> Candidate | None:
        """Two short chains of functions of x, joined."""
        term = self._chain(random)
        if self.by_operands[2]:
            term = self._joined(random, term)
        return self._within_limits(self._wrapped(random, term) if random.random() < 0.3 else term)

    def bred(
        self, random: np.random.Generator, parent: Candidate, mate: Candidate
    ) -> Candidate | None:
        place, part = picked(random, list(terms.parts_of(parent.genes)))
        changes: list[Callable[[], Term]] = [
            lambda: self._altered(random, part),
            lambda: self._altered(random, part),  # listed twice, to be twice as likely
            lambda: self._wrapped(random, part),
            lambda: self._joined(random, part),
            lambda: self._chain(random),
            lambda: picked(random, list(terms.parts_of(part)))[1],
            lambda: picked(random, list(terms.parts_of(mate.genes)))[1],
        ]
        return self._within_limits(terms.with_part(parent.genes, place, picked(random, changes)()))

    def new_among(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        marks, new = self._marked(candidates), set()
        for candidate in sorted(marks, key=lambda each: each.size):  # the shortest spelling wins
            if (mark := marks[candidate]) and mark.function not in self.seen:
                self.seen.add(mark.function)
                new.add(candidate)
        return [self._with_shape(each, mark) for each, mark in marks.items() if each in new]

    def overrides(self, candidate: Candidate) -> list[str]:
        return [f'scheme="{candidate.name}"']

    def code(self, candidate: Candidate, name: str) -> str:
        return f"def {name}(x):\n    return {terms.as_pytorch(candidate.genes)}\n"

    def _marked(self, candidates: Sequence[Candidate]) -> dict[Candidate, Mark | None]:
        marks = self.marks_of([each.name for each in candidates])
        return dict(zip(candidates, marks, strict=True))

    def _with_shape(self, candidate: Candidate, mark: Mark | None) -> Candidate:
        return replace(candidate, shape=self.shapes.number_of(mark.slopes)) if mark else candidate

    def _chain(self, random: np.random.Generator) -> Term:
        term: Term = "x"
        for _ in range(picked(random, (0, 1, 1, 1, 2))):
            term = self._wrapped(random, term)
        return term

    def _wrapped(self, random: np.random.Generator, term: Term) -> Term:
        functions = self.by_operands[1]
        return (
            Call(picked(random, functions), (term,))
            if functions
            else self._joined(random, term, "x")
        )

    def _joined(self, random: np.random.Generator, term: Term, other: Term | None = None) -> Term:
        if not self.by_operands[2]:
            return term
        if random.random() < _CHANCE_OF_A_CONSTANT:
            other = picked(random, _CONSTANTS)
        pair = term, self._chain(random) if other is None else other
        return Call(picked(random, self.by_operands[2]), pair[:: picked(random, (1, -1))])

    def _altered(self, random: np.random.Generator, term: Term) -> Term:
        """Another operation on the same operands, another number, or x at another scale."""
        if isinstance(term, Call):
            count = operands_of(term.function)
            others = self.by_operands.get(count)
            return Call(picked(random, others), term.arguments[:count]) if others else term
        if isinstance(term, float):
            return float(f"{term * picked(random, (-1, 0.5, 0.7, 1.5, 2)):.2g}")
        return Call("*", (picked(random, _CONSTANTS), term)) if "*" in self.by_operands[2] else term

    def _within_limits(self, term: Term) -> Candidate | None:
        calls = (part for _, part in terms.parts_of(term) if isinstance(part, Call))
        is_all_of_x = isinstance(term, Call) and all("x" in names_in(call) for call in calls)
        return _candidate(term) if is_all_of_x and terms.size_of(term) <= self.search.size else None


def _candidate(term: Term) -> Candidate:
    text = terms.as_formula(term)
    return Candidate(text, terms.size_of(term), term, {"palette": [text]})


def _catalogue_terms() -> list[Term]:
    found = []
    for name in CATALOGUE:
        with suppress(InputError):  # two have no formula
            found.append(terms.term_of(name))
    return found
