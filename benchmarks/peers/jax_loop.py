"""Peer (d): JAX, an epoch as one `jit` of `scan`; with the argument `vmap`, all models at once."""

import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from harness import Report, codes, prepared, read_task

task, report, mapped = read_task(sys.argv[1]), Report(), "vmap" in sys.argv
FUNCTIONS = {"abs": jnp.abs, "tanh": jnp.tanh} | {
    n: getattr(jax.nn, n) for n in ("relu", "sigmoid", "selu")
}
first = task["jobs"][0]
batch = first["batch_size"]
with np.load(task["npz"]) as file:
    x, test_x = (jnp.asarray(prepared(file[name], task)) for name in ("x_train", "x_test"))
    y, test_y = jnp.asarray(file["y_train"]), file["y_test"]
test_x = test_x.reshape(-1, batch, *test_x.shape[1:])


def forward(palettes, weights, drawn, x):
    weights, sites = iter(weights), zip(palettes, drawn, strict=True)
    for kind, setting in first["layers"]:
        if kind == "conv":
            layout, padding = ("NHWC", "HWIO", "NHWC"), [(setting, setting)] * 2
            x = jax.lax.conv_general_dilated(x, next(weights), (1, 1), padding, None, None, layout)
            x += next(weights)
        elif kind == "dense":
            x = x @ next(weights) + next(weights)
        elif kind == "flatten":
            x = x.transpose(0, 3, 1, 2).reshape(len(x), -1)
        elif kind == "site":
            x = mix(*next(sites), x)
        elif kind == "max_pool":
            window = (1, setting, setting, 1)
            x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, window, window, "VALID")
        else:
            count, height, width, channels = x.shape
            x = x.reshape(count, height // setting, setting, width // setting, setting, channels)
            x = x.mean((2, 4))
    return x


def mix(palette, code, x):
    mixed = FUNCTIONS[palette[0]](x)
    for index, name in enumerate(palette[1:], 1):
        mixed = jnp.where(code == index, FUNCTIONS[name](x), mixed)
    return mixed


def train(palettes, weights, tables, order, x, y):
    def loss(weights, drawn, indices):
        chances = jax.nn.log_softmax(forward(palettes, weights, drawn, x[indices]))
        return -jnp.take_along_axis(chances, y[indices, None], 1).mean()

    def step(state, inputs):
        (weights, mean, square), (count, *rest) = state, inputs
        gradients, rate = jax.grad(loss)(weights, *rest), first["lr"]
        if first["optimizer"] == "sgd":
            return (jax.tree.map(lambda w, g: w - rate * g, weights, gradients), None, None), None
        mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, gradients)
        square = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, square, gradients)

        def moved(w, m, v):
            return w - rate / (1 - 0.9**count) * m / (
                jnp.sqrt(v / (1 - 0.999**count)) + first["eps"]
            )

        return (jax.tree.map(moved, weights, mean, square), mean, square), None

    zeros = None if first["optimizer"] == "sgd" else jax.tree.map(jnp.zeros_like, weights)
    counts = jnp.arange(1.0, len(order) + 1)
    return jax.lax.scan(step, (weights, zeros, zeros), (counts, tables, order))[0][0]


def predict(palettes, weights, tables, x):
    return jax.lax.map(
        lambda each: forward(palettes, weights, *each).argmax(1), (tables, x)
    ).ravel()


def operands(job, palettes):
    def tables(table, passes):
        for palette, site in zip(palettes, job["sites"], strict=True):
            place = np.array([palette.index(n) if n in palette else 0 for n in site["palette"]])
            drawn = place.astype(np.int8)[codes(site, table)]
            yield np.broadcast_to(drawn, (passes, drawn.shape[1]))

    weights = [w.transpose(2, 3, 1, 0) if w.ndim == 4 else w.T for w in job["weights"]]
    return weights, [*tables("training", len(x) // batch)], [*tables("evaluation", len(test_x))]


def used(sites):
    """Only the activations that occur are compiled in."""
    occurring = (np.array(site["palette"])[site["training"].any(0)] for site in sites)
    return tuple(np.unique(np.concatenate(list(occurring))))


compiled = {}
order = first["order"].reshape(-1, batch)
for jobs in [task["jobs"]] if mapped else [[job] for job in task["jobs"]]:
    palettes = tuple(map(used, zip(*(job["sites"] for job in jobs), strict=True)))
    members = [operands(job, palettes) for job in jobs]
    weights, training, evaluation = jax.tree.map(
        lambda *a: jnp.stack(a) if mapped else jnp.asarray(a[0]), *members
    )
    if palettes not in compiled:
        fit, classify = partial(train, palettes), partial(predict, palettes)
        if mapped:
            fit, classify = (
                jax.vmap(fit, (0, 0, None, None, None)),
                jax.vmap(classify, (0, 0, None)),
            )
        compiled[palettes] = (
            jax.jit(fit).lower(weights, training, order, x, y).compile(),
            jax.jit(classify).lower(weights, evaluation, test_x).compile(),
        )
    fit, classify = compiled[palettes]
    with report.timing("train"):
        weights = jax.block_until_ready(fit(weights, training, order, x, y))
    with report.timing("evaluate"):
        predicted = np.asarray(classify(weights, evaluation, test_x)).reshape(len(jobs), -1)
    report.accuracies |= {
        j["name"]: 100 * (p == test_y).mean() for j, p in zip(jobs, predicted, strict=True)
    }
report.print()
