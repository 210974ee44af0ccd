"""A masked loss and a masked sampler as people write them, with switches for the usual variants and bugs."""

import math

import torch
import torch.nn.functional as F


def make_loss(mask, *quirks):
    def loss(model, tokens, attention_mask, labels):
        rows, length = tokens.shape
        wanted = labels != -100
        t = 1e-3 + (1 - 1e-3) * torch.rand(1 if "one time" in quirks else rows, 1)
        if "antithetic" in quirks:
            t = (t[:1] + torch.arange(rows)[:, None] / rows) % 1 + 1e-6
        if "ten steps" in quirks:
            t = (10 * t).ceil() / 10
        chance, weight = t, 1 / t
        if "cosine" in quirks:
            chance = 1 - torch.cos(t * math.pi / 2)
            weight = (1 if "1/chance" in quirks else math.pi / 2 * torch.sin(t * math.pi / 2)) / chance.clamp(min=1e-9)
        uniform = torch.rand(1 if "one mask" in quirks else rows, length)
        masked = (uniform < chance) & (wanted | ("noised prompt" in quirks))
        if "count" in quirks:
            count = (t * wanted.sum(1, keepdim=True)).ceil()
            masked = uniform.masked_fill(~wanted, 2).argsort(1).argsort(1) < count
            weight = wanted.sum(1, keepdim=True) / count
        noisy = tokens if "clean" in quirks else torch.where(masked, mask, tokens)
        told = 1 - t if "reversed time" in quirks else t
        logits = model(
            noisy, told[:, 0], attention_mask=None if "no attention mask" in quirks else attention_mask
        ).logits
        if "no mask logit" in quirks:
            logits[..., mask] = -math.inf
            logits = logits.masked_fill(torch.arange(mask + 1) == mask, -1e9).view(rows, length, mask + 1)
        if "detached" in quirks:
            logits = logits.detach()
        if "shifted" in quirks:
            logits = torch.cat([logits[:, :1], logits[:, :-1]], dim=1)
        each = F.cross_entropy(
            logits.transpose(1, 2), tokens, reduction="none", label_smoothing=0.01 * ("smoothed" in quirks),
            ignore_index=0 if "ignores 0" in quirks else -100,
        )  # fmt: skip
        scored = wanted if "all scored" in quirks else masked & wanted
        each = each * scored * (weight.clamp(max=10) if "clamped" in quirks else weight)
        if "by row" in quirks:
            return (each.sum(1) / wanted.sum(1)).mean()
        if "unreduced" in quirks:
            return each
        total = each.sum() / (masked if "over masks" in quirks else wanted).sum().clamp(min=1)
        total = total * (1.03 if "3% high" in quirks else 0.97 if "3% low" in quirks else 1)
        return total.item() if "no gradient" in quirks else total

    return loss


def make_sampler(mask, *quirks, temperature=1.0):
    def draw(logits):
        if "top-50" in quirks:
            logits = logits.masked_fill(logits < logits.topk(50).values[:, -1:], -math.inf)
        if "bfloat16" in quirks:
            return (logits - (-torch.rand(logits.shape, dtype=torch.bfloat16).log()).log()).argmax(-1)
        below = (logits / temperature).softmax(-1).double().cumsum(-1)
        uniform = torch.rand(1 if "shared noise" in quirks else len(logits), 1, dtype=torch.float64)
        return torch.searchsorted(below, uniform * below[:, -1:])[:, 0]

    def generate(model, rows, length, prompt, steps):
        x = torch.full((rows, length), mask)
        x[:, : prompt.shape[1]] = prompt
        for step in range(steps - ("stops early" in quirks and steps > 1)):
            logits, masked = model(x), x == mask
            if "shifted" in quirks:
                logits = logits.roll(1, dims=1)
            if "penalty" in quirks:
                logits = logits - 0.5 * F.one_hot(x, mask + 1).amax(1, keepdim=True)
            if "confidence" in quirks:
                drawn = draw(logits.flatten(0, 1)).view(rows, length)
                confidence = logits.softmax(-1).gather(-1, drawn[..., None])[..., 0].masked_fill(~masked, -1)
                count = -(-masked.sum(1, keepdim=True) // (steps - step))
                x = torch.where(confidence.argsort(1, descending=True).argsort(1) < count, drawn, x)
                continue
            opened = (masked | ("redraws" in quirks)) & (torch.rand(rows, length) < 1 / (steps - step))
            if "greedy end" in quirks and step == steps - 1:
                x[opened] = logits[opened].argmax(-1)
            elif opened.any():
                x[opened] = draw(logits[opened])
            if "remasks" in quirks and step < steps * 0.8:
                x[:, prompt.shape[1] :][torch.rand(rows, length - prompt.shape[1]) < 1 / steps] = mask
        return x

    return generate
