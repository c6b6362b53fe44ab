"""The paper's two questions as spaces: which activation at which site, and which mixture."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from multiact.errors import InputError, naming
from multiact.search import terms
from multiact.search.candidates import Candidate, picked
from multiact.spec.activation import CATALOGUE
from multiact.spec.search import Search

_DEFAULT_ACTIVATIONS = ("relu", "sigmoid", "tanh", "abs", "gelu", "silu", "elu", "mish")
Entries = tuple[str, ...]


class _Arrangements(ABC):
    """A candidate is a row of activations, of which at least two differ."""

    def __init__(self, search: Search) -> None:
        self.pool = list(dict.fromkeys(search.operations or _DEFAULT_ACTIVATIONS))
        with naming("search.operations"):
            self.terms = {entry: terms.term_of(entry) for entry in self.pool}
        # One that learns its arguments is taken at their first values, as its code will be.
        for index, entry in enumerate(self.pool):
            if entry not in CATALOGUE or CATALOGUE[entry].learn:
                self.pool[index] = terms.as_formula(self.terms[entry])
                self.terms[self.pool[index]] = self.terms[entry]
        if len(self.pool) < 2:
            raise InputError(f"search.space={search.space} needs two or more search.operations")
        self.starts: list[Candidate] = []
        self.seen: set[Candidate] = set()

    @abstractmethod
    def _length(self, random: np.random.Generator) -> int: ...

    @abstractmethod
    def _candidate(self, entries: Entries) -> Candidate: ...

    def drawn(self, random: np.random.Generator) -> Candidate | None:
        return self._if_mixed([picked(random, self.pool) for _ in range(self._length(random))])

    def bred(
        self, random: np.random.Generator, parent: Candidate, mate: Candidate
    ) -> Candidate | None:
        entries = list(parent.genes)
        place = int(random.integers(len(entries)))
        if random.random() < 0.3:
            entries[place:] = mate.genes[place:]
        else:
            entries[place] = picked(random, self.pool)
        return self._if_mixed(entries)

    def new_among(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        new = [each for each in dict.fromkeys(candidates) if each not in self.seen]
        self.seen.update(new)
        return new

    def _if_mixed(self, entries: list[str]) -> Candidate | None:
        return self._candidate(tuple(entries)) if len(set(entries)) > 1 else None

    def _functions(self, candidate: Candidate, indent: str) -> str:
        lines = (f"lambda x: {terms.as_pytorch(self.terms[each])}," for each in candidate.genes)
        return "".join(f"{indent}{line}\n" for line in lines)


class Sites(_Arrangements):
    def __init__(self, search: Search, sites: int) -> None:
        super().__init__(search)
        if sites < 2:
            raise InputError("search.space=sites needs an architecture with two or more sites")
        self.sites = sites

    def overrides(self, candidate: Candidate) -> list[str]:
        sites = (f'scheme.sites.{index}="{entry}"' for index, entry in enumerate(candidate.genes))
        return ["scheme=vanilla", *sites]

    def code(self, candidate: Candidate, name: str) -> str:
        functions = self._functions(candidate, " " * 4)
        return f"{name} = [  # for each site, from the input on\n{functions}]\n"

    def _length(self, random: np.random.Generator) -> int:
        return self.sites

    def _candidate(self, entries: Entries) -> Candidate:
        sites = {str(index): entry for index, entry in enumerate(entries)}
        scheme = {"palette": [entries[0]], "sites": sites}
        return Candidate(" → ".join(entries), len(set(entries)), entries, scheme)


class Mixtures(_Arrangements):
    """Every site gives an equal block of its units to each entry, which may come more than once."""

    def __init__(self, search: Search) -> None:
        super().__init__(search)
        self.most_entries = max(2, search.size)

    def overrides(self, candidate: Candidate) -> list[str]:
        palette = ",".join(f'"{entry}"' for entry in candidate.genes)
        return ["scheme=deterministic_half", f"scheme.palette=[{palette}]"]

    def code(self, candidate: Candidate, name: str) -> str:
        return (
            f"def {name}(x, dim=1):\n"
            f"    functions = [\n{self._functions(candidate, ' ' * 8)}    ]\n"
            "    blocks = x.tensor_split(len(functions), dim)\n"
            "    return torch.cat([f(block) for f, block in zip(functions, blocks)], dim)\n"
        )

    def _length(self, random: np.random.Generator) -> int:
        return int(random.integers(2, self.most_entries + 1))

    def _candidate(self, entries: Entries) -> Candidate:
        counts = {entry: entries.count(entry) for entry in sorted(entries)}
        common = np.gcd.reduce(list(counts.values()))  # a, a, b, b is the mixture a, b
        palette = tuple(entry for entry in counts for _ in range(counts[entry] // common))
        scheme = {"rule": "deterministic", "palette": palette}
        return Candidate(" | ".join(palette), len(palette), palette, scheme)
