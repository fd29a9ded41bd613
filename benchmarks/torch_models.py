"""The same learning rules in PyTorch, with fused Adam at a rate that falls to zero.

Each starts from the weights of a fastnn model that has been fitted at a rate of zero. It trains
them on that model's scaled rows, and writes them back, so that one method scores both.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

COVARIANCE_PACES = [1, 1, 1, 0.04, 0.04, 0.04, 1]


def train(model, arrays: Sequence[np.ndarray], rows: Sequence, rule: Callable, rate: float) -> None:
    """`rule(tensors, *batch)` returns a loss, or else sets the gradients itself."""
    tensors = [torch.tensor(np.ascontiguousarray(own), requires_grad=True) for own in arrays]
    adam = torch.optim.Adam(tensors, rate, (model.momentum, 0.999), fused=True)
    rows, n = [torch.as_tensor(own) for own in rows], len(rows[0])
    batches = [
        own for _ in range(model.max_iter) for own in torch.randperm(n).split(model.batch_size)
    ]
    for number, places in enumerate(batches):
        adam.param_groups[0]["lr"] = rate * (1 - number / len(batches))
        adam.zero_grad()
        if (loss := rule(tensors, *(own[places] for own in rows))) is not None:
            loss.backward()
        adam.step()
    for array, tensor in zip(arrays, tensors, strict=True):
        array[...] = tensor.detach().numpy()


def scaled(model, X: np.ndarray) -> np.ndarray:
    rows = X.reshape(len(X), -1)
    return np.float32(model.scaler_.transform(rows) if model.scaler_ else rows)


def layers(coefs: Sequence[Tensor], biases: Sequence[Tensor], x: Tensor) -> Tensor:
    for number, (W, b) in enumerate(zip(coefs, biases, strict=True)):
        x = torch.addmm(b, x.relu() if number else x, W)
    return x


# Convolutional blocks, on grey images


def pooled_machine(model, X: np.ndarray, rate: float) -> None:
    """CD-1 with a pull toward 0.03. Each block's chance goes to its units by their softmax."""
    conv, p = model.n_components, model.n_components.pool

    def up(W: Tensor, c: Tensor, v: Tensor) -> Tensor:
        odds = F.conv2d(v, W, c).clamp_(max=60).exp_()
        total = F.avg_pool2d(odds, p, divisor_override=1).add_(1)
        return odds.div_(F.interpolate(total, scale_factor=p))

    def draw(chances: Tensor) -> Tensor:
        blocks = F.pixel_unshuffle(chances, p).unflatten(1, (conv.filters, p * p))
        is_past = (blocks.cumsum(2) > torch.rand_like(blocks[:, :, :1])).float()
        return F.pixel_shuffle(is_past.diff(dim=2, prepend=0 * is_past[:, :, :1]).flatten(1, 2), p)

    @torch.no_grad()
    def rule(tensors: list[Tensor], x: Tensor) -> None:
        (W, c, b), x = tensors, x.view(-1, 1, *model.image_shape_[:2])
        W = W.view(-1, 1, conv.size, conv.size)
        data = up(W, c, x)
        v = torch.bernoulli(F.conv_transpose2d(draw(data), W, b[:1]).sigmoid_())
        both, count = torch.cat([up(W, c, v), -data]), data[:, 0].numel() / p**2
        tensors[0].grad = (
            torch.nn.grad.conv2d_weight(torch.cat([v, x]), W.shape, both).flatten(1) / count
        )
        c.grad = (both.sum((0, 2, 3)) + data.sum((0, 2, 3))) / count - 0.03
        b.grad = ((v - x).sum() / count).expand_as(b).clone()

    train(model, model._parameters(), [scaled(model, X)], rule, rate)


def pooled_autoencoder(model, X: np.ndarray, rate: float) -> None:
    conv = model.n_components

    def rule(tensors: list[Tensor], x: Tensor) -> Tensor:
        (W, c, b), x = tensors, x.view(-1, 1, *model.image_shape_[:2])
        W = W.view(-1, 1, conv.size, conv.size).contiguous(memory_format=torch.channels_last)
        sums = F.conv2d(x * (torch.rand_like(x) > model.noise_level), W, c)
        h, winners = F.max_pool2d(sums, conv.pool, return_indices=True)
        logits = F.conv_transpose2d(F.max_unpool2d(h.relu(), winners, conv.pool), W) + b.mean()
        return F.binary_cross_entropy_with_logits(logits, x, reduction="sum") / len(x)

    train(model, model._parameters(), [scaled(model, X)], rule, rate)


# Networks


def deep_autoencoder(model, X: np.ndarray, rate: float) -> None:
    n = len(model.coefs_)

    def rule(tensors: list[Tensor], x: Tensor) -> Tensor:
        code = layers(tensors[: n // 2], tensors[n : n + n // 2], x)
        logits = layers(tensors[n // 2 : n], tensors[n + n // 2 :], code)
        return F.binary_cross_entropy_with_logits(logits, x, reduction="sum") / len(x)

    train(model, model._parameters(), [scaled(model, X)], rule, rate)


def siamese(model, X: np.ndarray, y: np.ndarray, rate: float) -> None:
    n = len(model.coefs_)

    def rule(tensors: list[Tensor], x: Tensor, classes: Tensor) -> Tensor:
        f = layers(tensors[:n], tensors[n:], x)
        d, is_like = torch.cdist(f, f), (classes[:, None] == classes).float()
        like = (is_like * d * d).sum() / (is_like.sum() - len(x)).clamp(min=1)
        return (like + ((1 - is_like) * (1 - d).relu() ** 2).sum() / (1 - is_like).sum()) / 4

    train(model, model._parameters(), [scaled(model, X), y], rule, rate)


def product_of_experts(model, X: np.ndarray, y: np.ndarray, rate: float) -> None:
    n, count = len(model.coefs_), len(model.views_)
    rows, depth = scaled(model, X), n // count

    def rule(tensors: list[Tensor], classes: Tensor, *views: Tensor) -> Tensor:
        absent, logits = (torch.rand(len(classes), count) < model.view_dropout).float(), tensors[-1]
        for i, view in enumerate(views):
            own = tensors[:n][i * depth :][:depth], tensors[n:][i * depth :][:depth]
            logits = logits + layers(*own, torch.cat([view, absent], 1)) * (1 - absent[:, i, None])
        return F.cross_entropy(logits, classes)

    views = [np.ascontiguousarray(rows[:, own]) for own in model._own_inputs]
    train(model, model._parameters(), [y, *views], rule, rate)


# Models of covariance


def whitened(model, X: np.ndarray) -> np.ndarray:
    return np.float32(scaled(model, X) @ model._leading)


def student(model, X: np.ndarray, rate: float) -> None:
    def rule(tensors: list[Tensor], v: Tensor) -> Tensor:
        W, c, shapes = *tensors[:2], tensors[2].exp()
        energy = torch.log1p(F.linear(v, W, c).square() / 2).mean(0) @ (shapes + 0.5)
        return energy + (shapes.lgamma() - (shapes + 0.5).lgamma()).sum() - W.slogdet()[1]

    train(model, model._parameters(), [whitened(model, X)], rule, rate)


def _accept(energy: Callable, v: Tensor, here: Tensor, x: Tensor, gain: Tensor) -> Tensor:
    there = energy(x)
    chance = (here - there + gain).clamp_(max=0).exp_().nan_to_num_()
    moves = torch.rand_like(chance) < chance
    torch.where(moves[:, None], x, v, out=v), torch.where(moves, there, here, out=here)
    return chance


def _rescale(energy: Callable, v: Tensor, here: Tensor) -> None:
    for _ in range(2):
        logs = torch.randn(len(v)) * (2 / v.shape[1] ** 0.5)
        _accept(energy, v, here, v * logs.exp()[:, None], v.shape[1] * logs)


def spike_slab(model, X: np.ndarray, rate: float) -> None:
    v = torch.tensor(model.chains_)

    def bound(W: Tensor, log_precisions: Tensor) -> None:
        scaled = W * (-log_precisions / 2).exp()
        W.mul_((0.999 / torch.linalg.eigvalsh(scaled.T @ scaled)[-1]).sqrt().clamp(max=1))

    def rule(tensors: list[Tensor], x: Tensor) -> Tensor:
        bound(tensors[0].data, tensors[4].data)
        W, c, mu, gated, precisions = *tensors[:3], tensors[3].exp(), tensors[4].exp()

        def logits(x: Tensor) -> tuple[Tensor, Tensor]:
            y = x @ W.T
            return F.linear(x * x / -2, gated, c) + y * (y / 2 + mu), y

        def energy(x: Tensor) -> Tensor:
            return (x * x) @ precisions / 2 - F.softplus(logits(x)[0]).sum(1)

        with torch.no_grad():
            inputs, y = logits(v)
            h = torch.bernoulli(inputs.sigmoid())
            sigma = torch.addmm(precisions, h, gated).rsqrt()
            v.copy_(
                ((h * (y + mu + torch.randn_like(y))) @ W * sigma + torch.randn_like(v)) * sigma
            )
            _rescale(energy, v, energy(v))
        both = energy(torch.cat([x, v]))
        return both[: len(x)].mean() - both[len(x) :].mean()

    train(model, model._parameters(), [whitened(model, X)], rule, rate)
    bound(*map(torch.from_numpy, (model.filters_, model.log_precisions_)))


def covariance(model, X: np.ndarray, rate: float) -> None:
    """Eight leaps, with the slope written out. The Gaussian part is learned 25 times as slowly."""
    v, log_step = torch.tensor(model.chains_), torch.tensor(model.log_step_)
    arrays, paces = model._parameters(), COVARIANCE_PACES

    def rule(tensors: list[Tensor], x: Tensor) -> Tensor:
        C, P, d, precisions, b, W, c = (
            t * p if p < 1 else t for t, p in zip(tensors, paces, strict=True)
        )
        P, precisions = P.exp() / -2, precisions.exp()

        def energy(x: Tensor) -> Tensor:
            units = F.softplus(F.linear((x @ C.T).square(), P, d)).sum(1)
            return (x * x) @ precisions / 2 - x @ b - F.softplus(F.linear(x, W, c)).sum(1) - units

        def slope(x: Tensor) -> Tensor:
            y = x @ C.T
            pull = (F.linear(y * y, P, d).sigmoid_() @ P).mul_(y)
            return torch.addmm(x * precisions - b, pull, C, alpha=-2).sub_(
                F.linear(x, W, c).sigmoid_() @ W
            )

        with torch.no_grad():
            here, z, p = energy(v), v.clone(), torch.randn_like(v)
            size, kinetic = (log_step - 4 * torch.rand(len(v), 1)).exp(), p.square().sum(1) / 2
            p.addcmul_(size, slope(z), value=-0.5)
            for leap in range(8):
                p.addcmul_(size, slope(z.addcmul_(size, p)), value=-0.5 if leap == 7 else -1)
            chance = _accept(energy, v, here, z, kinetic - p.square().sum(1) / 2)
            log_step.add_(0.05 * (chance.mean() - 0.5))
            _rescale(energy, v, here)
        both = energy(torch.cat([x, v]))
        return both[: len(x)].mean() - both[len(x) :].mean()

    learned = [array / pace for array, pace in zip(arrays, paces, strict=True)]
    train(model, learned, [whitened(model, X)], rule, rate)
    for array, own, pace in zip(arrays, learned, paces, strict=True):
        array[...] = own * pace
