"""JAX on the first three of `modules`, with a jitted Adam step: prints microseconds a sample."""

import json
import sys

import jax
import jax.numpy as jnp
import numpy as np
from harness import microseconds_per_sample

name, (batch, channels, height, width) = sys.argv[1], json.loads(sys.argv[2])
random = np.random.default_rng(0)


def dense(take, x, units):
    return x @ take(x.shape[-1], units) + take(units)


def normed(take, x, axes):
    centred = x - x.mean(axes, keepdims=True)
    spread = jax.lax.rsqrt((centred**2).mean(axes, keepdims=True) + 1e-5)
    return centred * spread * (1 + take(x.shape[-1])) + take(x.shape[-1])


def convolved(take, x, filters, size=3, stride=1):
    kernel, layout = take(size, size, x.shape[-1], filters), ("NHWC", "HWIO", "NHWC")
    y = jax.lax.conv_general_dilated(x, kernel, (stride, stride), "SAME", None, None, layout)
    return normed(take, y, (0, 1, 2))


def batch_norm_net(take, x, key):
    for filters in (16, 32):
        x, window = convolved(take, x, filters), (1, 2, 2, 1)
        x = jax.nn.relu(jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, window, window, "VALID"))
    x = x.reshape(batch, -1)
    x = x * jax.random.bernoulli(key, 0.75, x.shape) / 0.75
    return dense(take, jax.nn.relu(dense(take, x, 64)), 10)


def resnet20(take, x, key):
    x = jax.nn.relu(convolved(take, x, 16))
    for filters in [16] * 3 + [32] * 3 + [64] * 3:
        stride = filters // x.shape[-1]
        body = convolved(take, jax.nn.relu(convolved(take, x, filters, 3, stride)), filters)
        x = jax.nn.relu(body + (convolved(take, x, filters, 1, stride) if stride > 1 else x))
    return dense(take, x.mean((1, 2)), 10)


def transformer(take, x, key):
    patches = x.reshape(batch, 8, 4, 8, 4, 3).swapaxes(2, 3).reshape(batch, 64, 48)
    x = dense(take, patches, 128) + take(64, 128)
    for _ in range(4):
        by_head = dense(take, normed(take, x, -1), 384).reshape(batch, 64, 3, 4, 32)
        queries, keys, values = by_head.transpose(2, 0, 3, 1, 4)
        attended = jax.nn.softmax(queries @ keys.mT * 32**-0.5) @ values
        x += dense(take, attended.swapaxes(1, 2).reshape(x.shape), 128)
        x += dense(take, jax.nn.gelu(dense(take, normed(take, x, -1), 512), False), 128)
    return dense(take, normed(take, x, -1).mean(1), 10)


def make(*shape):
    weights.append(jnp.asarray(0.05 * random.standard_normal(shape, np.float32)))
    return weights[-1]


def loss(weights, x, key):
    remaining = iter(weights)
    chances = jax.nn.log_softmax(model(lambda *_: next(remaining), x, key))
    return -chances[jnp.arange(batch), labels].mean()


def adam_step(state, x, number):
    weights, means, squares = state
    gradients = jax.grad(loss)(weights, x, jax.random.key(number))
    means = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, means, gradients)
    squares = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, squares, gradients)
    rate = 1e-3 * jnp.sqrt(1 - 0.999 ** (number + 1)) / (1 - 0.9 ** (number + 1))
    moved = jax.tree.map(lambda w, m, v: w - rate * m / (v**0.5 + 1e-8), weights, means, squares)
    return moved, means, squares


def step(number):
    state[:] = jax.block_until_ready(compiled(state, images, number))


model, weights = globals()[name.lower()], []
images = jnp.asarray(random.standard_normal((batch, height, width, channels), np.float32))
labels = random.integers(10, size=batch)
model(make, images, jax.random.key(0))
state = [weights, *([jnp.zeros_like(each) for each in weights] for _ in range(2))]
compiled = jax.jit(adam_step, donate_argnums=0)
print(microseconds_per_sample(step, batch))
