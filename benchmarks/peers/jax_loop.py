"""Peer (d): JAX, with `jit` and `scan`; given the argument `vmap`, all models at once."""

import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from harness import Report, codes, orders, prepared, read_task

task, report, mapped = read_task(sys.argv[1]), Report(), "vmap" in sys.argv
jax.config.update("jax_default_matmul_precision", "highest")  # or a GPU would use TF32
seeds = task["seeds"]
FUNCTIONS = {"abs": jnp.abs, "tanh": jnp.tanh} | {
    n: getattr(jax.nn, n) for n in ("relu", "sigmoid", "selu")
}
FUNCTIONS["users.telu"] = lambda x: x * jnp.tanh(jnp.exp(x))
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
        elif kind == "site" and palettes[0] == ("users.Swish",):
            x = x * jax.nn.sigmoid(next(weights) * x)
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


def step(palettes, state, drawn, count, images, labels):
    def loss(weights):
        chances = jax.nn.log_softmax(forward(palettes, weights, drawn, images))
        return -jnp.take_along_axis(chances, labels[:, None], 1).mean()

    weights, mean, square = state
    gradients, rate = jax.grad(loss)(weights), first["lr"]
    if first["optimizer"] == "sgd":
        return jax.tree.map(lambda w, g: w - rate * g, weights, gradients), None, None
    mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, gradients)
    square = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, square, gradients)

    def moved(w, m, v):
        return w - rate / (1 - 0.9**count) * m / (jnp.sqrt(v / (1 - 0.999**count)) + first["eps"])

    return jax.tree.map(moved, weights, mean, square), mean, square


def compiled(palettes, state, data, evaluation):
    """An epoch, and the prediction of one batch, compiled ahead so that neither is timed."""
    learn, classify = partial(step, palettes), partial(forward, palettes)
    if mapped:
        learn, classify = (
            jax.vmap(learn, (0, 0, None, None, None)),
            jax.vmap(classify, (0, 0, None)),
        )
    if seeds > 1:  # the models of a seed share its batch
        learn, classify = jax.vmap(learn, (0, 0, None, 0, 0)), jax.vmap(classify, (0, 0, None))

    def learn_from(state, at, tables, order, x, y):
        return learn(state, [table[at] for table in tables], at + 1.0, x[order[at]], y[order[at]])

    def predict(weights, at, tables, x):
        return classify(weights, [table[at] for table in tables], x[at]).argmax(-1)

    def scanned(state, *data):
        return jax.lax.scan(
            lambda s, at: (learn_from(s, at, *data), None), state, jnp.arange(steps)
        )[0]

    def looped(state, *data):
        for at in range(steps):
            state = one_step(state, at, *data)
        return state

    # On the CPU, XLA runs convolutions nearly four times slower inside `scan` than outside it.
    convolves = any(kind == "conv" for kind, _ in first["layers"])
    if convolves and task["device"] == "cpu":
        epoch, one_step = (
            looped,
            jax.jit(learn_from, donate_argnums=0).lower(state, 0, *data).compile(),
        )
    else:
        epoch = jax.jit(scanned).lower(state, *data).compile()
    return epoch, jax.jit(predict).lower(state[0], 0, evaluation, test_x).compile()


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


def fresh_state(weights):
    def zeros():
        return None if first["optimizer"] == "sgd" else jax.tree.map(jnp.zeros_like, weights)

    return jax.tree.map(jnp.copy, weights), zeros(), zeros()


def stacked(arrays, axis):
    if not mapped:
        return jnp.asarray(arrays[0])
    together = np.stack(arrays, axis)
    models = (seeds, -1) if seeds > 1 else (-1,)
    return jnp.asarray(together.reshape(*together.shape[:axis], *models, *arrays[0].shape[axis:]))


order, programs = jnp.asarray(orders(task) if seeds > 1 else orders(task)[:, 0]), {}
steps = len(order)
for jobs in [task["jobs"]] if mapped else [[job] for job in task["jobs"]]:
    palettes = tuple(map(used, zip(*(job["sites"] for job in jobs), strict=True)))
    weights, *tables = zip(*(operands(job, palettes) for job in jobs), strict=True)
    weights = jax.tree.map(lambda *each: stacked(each, 0), *weights)
    training, evaluation = (jax.tree.map(lambda *each: stacked(each, 1), *t) for t in tables)
    state, data = fresh_state(weights), (training, order, x, y)
    if palettes not in programs:
        programs[palettes] = compiled(palettes, state, data, evaluation)
    fit, predict = programs[palettes]
    if task["device"] != "cpu":  # the first call loads the GPU's libraries
        jax.block_until_ready((fit(state, *data), predict(state[0], 0, evaluation, test_x)))
    with report.timing("train"):
        weights = jax.block_until_ready(fit(state, *data))[0]
    with report.timing("evaluate"):
        parts = [predict(weights, at, evaluation, test_x) for at in range(len(test_x))]
        predicted = np.concatenate(parts, -1).reshape(len(jobs), -1)
    for job, classes in zip(jobs, predicted, strict=True):
        report.accuracies[job["name"]] = 100 * (classes == test_y).mean()
report.print()
