"""The papers' operations written out token by token, with no batching and no fused kernels."""

import math

import torch


def compute_softmax(values):
    powers = [math.exp(value - max(values)) for value in values]
    return [power / sum(powers) for power in powers]


def split_heads(tokens, heads):
    width = tokens.shape[1] // heads
    return [tokens[:, head * width : (head + 1) * width] for head in range(heads)]


def compute_attention(queries, keys, values, heads=1, scale=None, mask=lambda i, j: 0):
    """softmax((Q K^T + M) / sqrt(d)) V, on tokens x width."""
    results = []
    for q, k, v in zip(*(split_heads(tokens, heads) for tokens in (queries, keys, values)), strict=True):
        factor = scale or 1 / math.sqrt(q.shape[1])
        rows = []
        for i in range(len(q)):
            weights = compute_softmax([(float(q[i] @ k[j]) + mask(i, j)) * factor for j in range(len(k))])
            rows.append(sum(weight * value for weight, value in zip(weights, v, strict=True)))
        results.append(torch.stack(rows))
    return torch.cat(results, 1)


def compute_efficient_attention(queries, keys, values, heads):
    """A softmax along each row of Q and each column of K, multiplied in the quadratic order."""
    results = []
    for q, k, v in zip(*(split_heads(tokens, heads) for tokens in (queries, keys, values)), strict=True):
        rows = torch.tensor([compute_softmax(row.tolist()) for row in q])
        columns = torch.tensor([compute_softmax(column.tolist()) for column in k.T])
        results.append((rows @ columns) @ v)
    return torch.cat(results, 1)


def compute_cross_entropy(logits, mask):
    """-[y log s(x) + (1 - y) log(1 - s(x))], averaged over the mask's pixels."""
    probability = torch.nn.functional.interpolate(logits, mask.shape[-2:], mode="bilinear").sigmoid()
    return -(mask * probability.log() + (1 - mask) * (1 - probability).log()).mean()
