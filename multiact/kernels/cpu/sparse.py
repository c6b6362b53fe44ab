"""A first dense layer on inputs that are mostly one background, such as handwriting.

An input is the background plus a few departures from it. So the layer gives its answer to the
background, plus a row of its transposed weights for each departure. Units lie in the lanes here,
and a tile of a few samples, or a few features, skips the terms that are 0 for all of them.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from multiact.kernels.cpu import products
from multiact.kernels.cpu.compiling import kernel
from multiact.kernels.cpu.layout import Array, aligned_zeros, from_lanes, to_lanes
from multiact.kernels.cpu.linear import bias_gradient, offsets
from multiact.kernels.cpu.products import SPREAD, tile
from multiact.kernels.cpu.threads import Call, threads_for, together
from multiact.kernels.cpu.vectors import LANES, prefetch

_HEIGHT = 4  # of a tile. A taller one skips fewer terms, and a shorter one waits for memory.


class SparseDense:
    """The weights lie as [features, units], both padded to `shape`."""

    def __init__(
        self,
        y: Array,
        background: Array,
        shape: tuple[int, int],
        weight_at: int,
        bias_at: int | None,
    ) -> None:
        self.y, self.background, self.weight_at, self.bias_at = y, background, weight_at, bias_at
        self.samples, self.units, (self.features, self.pitch) = (
            y.shape[1] * LANES,
            y.shape[2],
            shape,
        )
        # After the samples comes a tile that holds the background alone.
        self.departures = np.zeros((len(y), self.samples + _HEIGHT, self.features), y.dtype)
        self.departures[:, self.samples, : len(background)] = background
        self.rows = aligned_zeros((1, self.samples + _HEIGHT, self.pitch), y.dtype)

    def forward(self, weights: Array, batch_of: Callable[[int], Array]) -> list[Call]:
        """`batch_of` gives a member's inputs, as [samples, features]."""
        calls: list[Call] = []
        for member, matrix in enumerate(self._matrices(weights)):
            calls += [
                partial(self._take_departures, member, batch_of),
                *self._product(self.rows[0], self.departures[member], matrix, transposed=False),
                partial(self._finish, member, weights[member]),
            ]
        return calls

    def weight_gradient(self, gradients: Array, dy: Array) -> list[Call]:
        calls = bias_gradient(gradients, self.bias_at, dy)
        for member, matrix in enumerate(self._matrices(gradients)):
            calls.append(partial(self._lay_out_gradient, dy[member, None, :, :, 0, 0]))
            calls += self._product(matrix, self.departures[member], self.rows[0], transposed=True)
        return calls

    def _take_departures(self, member: int, batch_of: Callable[[int], Array]) -> None:
        batch, own = batch_of(member), self.departures[member, : self.samples]
        np.subtract(batch, self.background, own[: len(batch), : batch.shape[1]])
        own[len(batch) :] = 0

    def _finish(self, member: int, weights: Array) -> None:
        outputs, of_background = self.rows[:, : self.samples], self.rows[0, self.samples]
        if self.bias_at is not None:
            of_background[: self.units] += weights[self.bias_at : self.bias_at + self.units]
        outputs += of_background
        to_lanes(self.y[member, None, :, :, 0, 0], outputs, False)

    def _lay_out_gradient(self, dy: Array) -> None:
        from_lanes(self.rows, dy)
        np.sum(self.rows[0, : self.samples], axis=0, out=self.rows[0, self.samples])

    def _product(self, out: Array, departures: Array, right: Array, transposed: bool) -> list[Call]:
        row_step, term_step = (1, self.features) if transposed else (self.features, 1)
        vectors = (offsets((self.pitch // LANES, LANES)),) * 2
        rows, columns, every_term, _ = products.tables(
            rows=(offsets((len(out), self.pitch)), offsets((len(out), row_step))),
            columns=vectors,
            terms=(offsets((len(right), term_step)), offsets((len(right), self.pitch))),
        )
        terms = np.zeros((len(out) // _HEIGHT, len(right) + 1, 2), np.intp)
        counts = np.zeros(len(terms), np.intp)

        def choose_terms() -> None:
            departs = departures != 0
            if transposed:  # four neighbouring flags are one word
                matters = np.ascontiguousarray(departs.view(np.uint32).T != 0)
            else:
                matters = departs.reshape(-1, _HEIGHT, self.features).any(1)
            _keep_terms(terms, counts, matters, every_term)

        tiles = products.tiles_of(_HEIGHT, len(columns))
        shares = np.array_split(tiles, threads_for(departures.size * self.pitch // 2))
        operands = out, departures, right, rows, columns, terms, counts
        return [choose_terms, together([partial(_multiply, *operands, each) for each in shares])]

    def _matrices(self, flat: Array) -> list[Array]:
        end = self.weight_at + self.features * self.pitch
        return [row[self.weight_at : end].reshape(-1, self.pitch) for row in flat]


@kernel
def _keep_terms(terms: Array, counts: Array, matters: Array, every_term: Array) -> None:
    for band in range(len(terms)):
        own, count = terms[band], np.uintp(0)
        for term in range(len(every_term)):
            # Always written and seldom kept, since a branch would be mispredicted.
            own[count, 0], own[count, 1] = every_term[term, 0], every_term[term, 1]
            count += np.uintp(matters[band, term])
        counts[band] = count


@kernel
def _multiply(
    out: Array,
    left: Array,
    right: Array,
    rows: Array,
    columns: Array,
    terms: Array,
    counts: Array,
    tiles: Array,
) -> None:
    arrays = out, left, right
    weights = right if len(right) > len(out) else out  # or their gradient
    share, pitch = len(weights) // len(terms) + 1, weights.shape[1]
    for index in range(len(tiles)):
        coming = columns[tiles[min(index + 1, len(tiles) - 1), 1], 0]
        for band in range(len(terms)):
            # The processor does not foresee a walk down the columns of so wide a matrix.
            for row in range(band * share, (band + 1) * share):
                for vector in range(products.WIDEST):
                    prefetch(weights, row * pitch + coming + vector * LANES)
            tables = rows[band * _HEIGHT], columns[tiles[index, 1]], terms[band]
            tile(SPREAD, arrays + tables, tiles[index, 2], counts[band], False, False)
