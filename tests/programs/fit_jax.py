"""Trains a small Flax transformer on batches of some size. Usage: fit_jax.py SIZE STEPS"""

import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

SIZE, STEPS = int(sys.argv[1]), int(sys.argv[2])
LENGTH, WIDTH, WORDS = 256, 512, 16000


class Transformer(nn.Module):
    @nn.compact
    def __call__(self, words):
        x = nn.Embed(WORDS, WIDTH)(words)
        for _ in range(3):
            x += nn.SelfAttention(8)(nn.LayerNorm()(x))
            x += nn.Dense(WIDTH)(nn.gelu(nn.Dense(4 * WIDTH)(nn.LayerNorm()(x))))
        return nn.Dense(WORDS)(x)


model = Transformer()
optimizer = optax.adamw(1e-4)


@jax.jit
def step(parameters, state, words):
    def loss(parameters):
        logits = model.apply(parameters, words)
        return optax.softmax_cross_entropy_with_integer_labels(logits, words).mean()

    value, gradients = jax.value_and_grad(loss)(parameters)
    updates, state = optimizer.update(gradients, state, parameters)
    return optax.apply_updates(parameters, updates), state, value


parameters = jax.jit(model.init)(jax.random.key(0), jnp.zeros((1, LENGTH), jnp.int32))
state = optimizer.init(parameters)
for number in range(STEPS):
    batch = jnp.full((SIZE, LENGTH), number % WORDS)
    parameters, state, value = step(parameters, state, batch)
    float(value)
