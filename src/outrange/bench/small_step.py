"""The atlas's attention step as a careful user would write it in torch, compiled or not, or in JAX.

Each starts from our weights and gives our losses. Each takes the shortcuts that ours takes: the
last feed-forward layer and the head run only at labels, and Muon stacks matrices of one shape.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import count, islice
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from outrange.bench.baselines import Work
from outrange.core.errors import InputError, first_line, import_extra
from outrange.core.examples import Example
from outrange.engine.optimizers import MIN_MUON_SIDE, MUON_MOMENTUM
from outrange.engine.settings import TrainSettings
from outrange.models.positions import BASE
from outrange.store.records import CodePath

Weights = Mapping[str, Any]
"""Arrays of torch or of JAX, by the names that our model gives them."""
Loop = Callable[[Any, Iterator[Example], TrainSettings, CodePath], Work]
"""Makes the steps that train a model of ours on these examples."""


def in_torch(
    ours: Any,
    examples: Iterator[Example],
    settings: TrainSettings,
    path: CodePath,
    compiled: bool = False,
) -> Work:
    weights = dict(ours.to(path.device).named_parameters())
    momenta = {name: torch.zeros_like(weights[name]) for name in _hidden(weights)}
    rest = [weight for name, weight in weights.items() if name not in momenta]
    adamw = torch.optim.AdamW(
        rest, betas=settings.betas, weight_decay=settings.weight_decay, fused=True
    )
    loss_of: Callable[..., Tensor] = partial(_torch_loss, ours.options)
    muon: Callable[..., Weights] = partial(_muon_updates, torch)
    if compiled:
        loss_of = torch.compile(loss_of, fullgraph=True, dynamic=False)
        muon = torch.compile(muon, fullgraph=True, dynamic=False)
    numbers = count()

    def step() -> float:
        batch = [torch.from_numpy(x).to(path.device) for x in _next_batch(examples, settings)]
        try:
            loss = loss_of(weights, *batch)
        except RuntimeError as error:  # as where the machine has no C++ compiler
            raise InputError(f"torch cannot run it here: {first_line(error)}.") from error
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(weights.values(), settings.clip_norm, foreach=True)
        adamw.param_groups[0]["lr"] = rate = settings.rate_at(next(numbers))
        adamw.step()
        with torch.no_grad():
            moved = muon({name: weights[name].grad for name in momenta}, momenta)
            for name, (update, momentum) in moved.items():
                momenta[name] = momentum
                weights[name].mul_(1 - rate * settings.weight_decay).sub_(update, alpha=rate)
        for weight in weights.values():
            weight.grad = None
        return loss.item()

    return step


def _torch_loss(
    options: Any, weights: Weights, tokens: Tensor, places: Tensor, labels: Tensor
) -> Tensor:
    def linear(x: Tensor, name: str) -> Tensor:
        return F.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def norm(x: Tensor, name: str) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], weights[f"{name}.weight"], weights[f"{name}.bias"])

    def convolved(x: Tensor, name: str) -> Tensor:
        x, lags = norm(x, f"{name}_norm"), weights[f"{name}.convolution.weight"].unbind()
        padded, total = F.pad(x, (0, 0, len(lags) - 1, 0)), x
        for start, weight in enumerate(reversed(lags)):
            total = torch.addcmul(total, weight, padded[:, start : start + time])
        return total

    def turned(x: Tensor) -> Tensor:
        pairs = x.unflatten(-1, (-1, 2))
        if not torch.compiler.is_compiling():  # complex numbers are quicker, but are not compiled
            turn = torch.complex(cos, sin)
            return torch.view_as_real(torch.view_as_complex(pairs) * turn).flatten(-2)
        a, b = pairs.unbind(-1)
        return torch.stack([a * cos - b * sin, a * sin + b * cos], dim=-1).flatten(-2)

    size, time = tokens.shape
    width = options.width // options.heads
    rates = BASE ** -(torch.arange(0, width, 2, device=tokens.device) / width)
    angles = torch.arange(time, device=tokens.device)[:, None] * rates
    cos, sin = angles.cos(), angles.sin()
    x = F.embedding(tokens, weights["embedding.weight"])
    for layer in range(options.layers):
        mixer, ffn = f"blocks.{layer}.mixer", f"blocks.{layer}.ffn"
        qkv = linear(convolved(x, mixer), f"{mixer}.layer.project")
        q, k, v = (part.transpose(1, 2) for part in qkv.view(size, time, 3, -1, width).unbind(2))
        mixed = F.scaled_dot_product_attention(turned(q), turned(k), v, is_causal=True)
        x = x + linear(mixed.transpose(1, 2).flatten(2), f"{mixer}.layer.output")
        inner = convolved(x, ffn)
        if layer == options.layers - 1:
            x, inner = (part.flatten(0, 1).index_select(0, places) for part in (x, inner))
        x = x + linear(F.gelu(linear(inner, f"{ffn}.layer.layers.0")), f"{ffn}.layer.layers.3")
    return F.cross_entropy(linear(norm(x, "norm"), "head"), labels)


def in_jax(ours: Any, examples: Iterator[Example], settings: TrainSettings, path: CodePath) -> Work:
    """The whole step is one jitted function, which is given its old state to write over."""
    if path.device != "cpu":
        raise InputError("JAX is compared only on a CPU. Add --device cpu.")
    os.environ["PJRT_NPROC"] = str(path.threads)  # the size of JAX's pool of threads
    jax = import_extra("jax", "bench")
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    jnp, (beta1, beta2) = jax.numpy, settings.betas

    def update(state: Any, batch: Any, rate: float, number: int) -> tuple[Any, Any]:
        weights, means, squares = map(dict, state)
        loss, raw = jax.value_and_grad(partial(_jax_loss, jax, ours.options))(weights, *batch)
        norm = jnp.sqrt(sum(jnp.square(gradient).sum() for gradient in raw.values()))
        scale = jnp.minimum(1, settings.clip_norm / (norm + 1e-6))
        gradients = {name: scale * gradient for name, gradient in raw.items()}
        moved = _muon_updates(jnp, {name: gradients[name] for name in _hidden(weights)}, means)
        for name, gradient in gradients.items():
            if name in moved:
                change, means[name] = moved[name]
            else:
                means[name] = beta1 * means[name] + (1 - beta1) * gradient
                squares[name] = beta2 * squares[name] + (1 - beta2) * gradient**2
                spread = jnp.sqrt(squares[name] / (1 - beta2**number)) + 1e-8
                change = means[name] / (1 - beta1**number) / spread
            weights[name] = weights[name] * (1 - rate * settings.weight_decay) - rate * change
        return (weights, means, squares), loss

    start = {name: jnp.array(weight.detach().numpy()) for name, weight in ours.named_parameters()}
    state = start, *(jax.tree.map(jnp.zeros_like, start) for _ in range(2))
    jitted, numbers = jax.jit(update, donate_argnums=0), count()

    def step() -> float:
        nonlocal state
        batch, number = _next_batch(examples, settings), next(numbers)
        state, loss = jitted(state, batch, settings.rate_at(number), number + 1)
        return float(loss)

    return step


def _jax_loss(
    jax: Any, options: Any, weights: Weights, tokens: Any, places: Any, labels: Any
) -> Any:
    jnp = jax.numpy

    def linear(x: Any, name: str) -> Any:
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def norm(x: Any, name: str) -> Any:
        even = jax.nn.standardize(x, epsilon=1e-5)
        return even * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def convolved(x: Any, name: str) -> Any:
        x, lags = norm(x, f"{name}_norm"), weights[f"{name}.convolution.weight"]
        padded = jnp.pad(x.reshape(size, time, -1), ((0, 0), (len(lags) - 1, 0), (0, 0)))
        terms = (lags[-1 - start] * padded[:, start : start + time] for start in range(len(lags)))
        return x + jnp.reshape(sum(terms), x.shape)

    def turned(x: Any) -> Any:
        pairs = x.reshape(*x.shape[:-1], -1, 2)
        a, b = pairs[..., 0], pairs[..., 1]
        return jnp.stack([a * cos - b * sin, a * sin + b * cos], axis=-1).reshape(x.shape)

    size, time = tokens.shape
    width = options.width // options.heads
    angles = np.arange(time)[:, None] * BASE ** -(np.arange(0, width, 2) / width)
    cos, sin, is_seen = np.cos(angles), np.sin(angles), np.tri(time, dtype=bool)
    x = weights["embedding.weight"][tokens.ravel()]
    for layer in range(options.layers):
        mixer, ffn = f"blocks.{layer}.mixer", f"blocks.{layer}.ffn"
        qkv = linear(convolved(x, mixer), f"{mixer}.layer.project")
        q, k, v = qkv.reshape(size, time, 3, -1, width).transpose(2, 0, 3, 1, 4)
        scores = jnp.where(is_seen, turned(q) @ turned(k).mT / width**0.5, -jnp.inf)
        mixed = (jax.nn.softmax(scores) @ v).swapaxes(1, 2).reshape(x.shape)
        x = x + linear(mixed, f"{mixer}.layer.output")
        inner = convolved(x, ffn)
        if layer == options.layers - 1:
            x, inner = x[places], inner[places]
        hidden = jax.nn.gelu(linear(inner, f"{ffn}.layer.layers.0"), approximate=False)
        x = x + linear(hidden, f"{ffn}.layer.layers.3")
    logs = jax.nn.log_softmax(linear(norm(x, "norm"), "head"))
    return -jnp.take_along_axis(logs, labels[:, None], axis=1).mean()


def _next_batch(examples: Iterator[Example], settings: TrainSettings) -> list[NDArray[np.int64]]:
    """Give examples × time tokens, where the labels lie among all tokens, and the labels."""
    batch = list(islice(examples, settings.batch_size))
    tokens = np.array([example.prompt for example in batch], np.int64)
    times = np.array([example.label_positions for example in batch])
    places = times + tokens.shape[1] * np.arange(len(batch))[:, None]
    return [tokens, places.ravel(), np.array([e.answer for e in batch], np.int64).ravel()]


def _hidden(weights: Weights) -> list[str]:
    matrices = {name: weight for name, weight in weights.items() if weight.ndim == 2}
    del matrices["embedding.weight"]
    return [name for name, matrix in matrices.items() if min(matrix.shape) >= MIN_MUON_SIDE]


def _muon_updates(library: Any, gradients: Weights, momenta: Weights) -> Weights:
    """Give each matrix's update and new momentum. `library` is torch or jax.numpy."""
    alike, moved = defaultdict(list), {}
    for name, gradient in gradients.items():
        momentum = MUON_MOMENTUM * momenta[name] + (1 - MUON_MOMENTUM) * gradient
        ahead = MUON_MOMENTUM * momentum + (1 - MUON_MOMENTUM) * gradient
        wide = ahead.T if ahead.shape[0] > ahead.shape[1] else ahead
        alike[tuple(wide.shape)].append((name, momentum, wide))
    for shape, members in alike.items():
        x = library.stack([wide for _, _, wide in members])
        x = x / (library.linalg.matrix_norm(x)[:, None, None] + 1e-12)
        for _ in range(5):
            gram = x @ x.mT
            x = 3.4445 * x + (2.0315 * (gram @ gram) - 4.775 * gram) @ x
        x = x * (0.2 * shape[1] ** 0.5)
        for number, (name, momentum, _) in enumerate(members):
            moved[name] = x[number] if momentum.shape == shape else x[number].T, momentum
    return moved
