"""The assertions on a whole training loss and a whole sampler."""

from collections.abc import Callable, Sequence
from typing import Any

from wfverify.checks.context import Context
from wfverify.checks.repeating import Repeat
from wfverify.checks.whole.stand_in import LOSS_LENGTH, SAMPLER_LENGTH, Library, Setup
from wfverify.checks.whole.verdicts import check_generation, check_training
from wfverify.predictor import Output
from wfverify.processes.protocol import Process
from wfverify.results import Finding
from wfverify.testing.verdicts import require


def assert_training(
    loss: Callable[..., Any],
    process: Process,
    *,
    mask_id: int | None = None,
    arrays: Library = "torch",
    schedule: Callable[[Any], Any] | None = None,
    returns: Output = "posterior_logits",
    elbo: bool = True,
    length: int = LOSS_LENGTH,
    carry_over: bool = False,
    seed: int = 0,
) -> list[Finding]:
    """Assert that a training loss shows its model the right inputs, scores the right targets, and is the negative ELBO.

    Parameters
    ----------
    loss : callable
        `loss(model, tokens)` returns a scalar, or a value for each row or position. If it has a parameter
        `attention_mask` it gets padded rows, and with `labels` prompts marked −100. It may also name `key`, `rng` or
        `seed`. `model` stands in for the network.
    process : Process
        The noise that it should use.
    mask_id : int, optional
        The letter that is the mask. By default the mask is C, and there are C + 1 logits.
    arrays : {"torch", "jax", "numpy"}
    schedule : callable, optional
        From a NumPy array of the times that the model is told, to τ. Masking needs none; given one, those times are
        checked too. For other processes it is the identity by default.
    returns : str
        What the model returns, as for `Predictor`.
    elbo : bool
        False leaves out the weights, for a loss that is reweighted on purpose.
    length : int
        Of the rows, from 8 to 1,024.
    carry_over : bool
        Under masking, the network itself is sure of each visible token. By default it is not, as few are.
    seed : int

    Returns
    -------
    list of Finding
        Named "inputs", "targets" and "weights".

    Examples
    --------
    >>> import torch
    >>> from wfverify import Discrete, rates
    >>> def loss(model, tokens):
    ...     masked = torch.rand(tokens.shape) < 0.15
    ...     return torch.nn.functional.cross_entropy(model(torch.where(masked, 20, tokens))[masked], tokens[masked])
    >>> [finding.name for finding in assert_training(loss, Discrete(rates.absorbing(20)), elbo=False, length=64)]
    ['inputs', 'targets']
    """
    __tracebackhide__ = True
    setup = Setup(loss, process, mask_id, arrays, schedule, returns, length, carry_over)
    return require(check_training(setup, Repeat(None), Context("training", seed), elbo))


def assert_generation(
    generate: Callable[..., Any],
    process: Process,
    *,
    mask_id: int | None = None,
    arrays: Library = "torch",
    schedule: Callable[[Any], Any] | None = None,
    returns: Output = "posterior_logits",
    steps: Sequence[int] | None = None,
    length: int = SAMPLER_LENGTH,
    carry_over: bool = False,
    seed: int = 0,
) -> list[Finding]:
    """Assert that a sampler draws each token from the law that its model gave, keeps the prompt and leaves no mask.

    Parameters
    ----------
    generate : callable
        `generate(model, rows, length)` returns tokens of that shape. If it has a parameter `prompt` it gets the first
        tokens of its rows, which count towards `length`, and with `steps` it is run at several. It may also name
        `key`, `rng` or `seed`.
    process, mask_id, arrays, schedule, returns, length, carry_over, seed
        As for `assert_training`.
    steps : sequence of int, optional
        By default 1, 2, 4, 10 and 32 under masking, and otherwise 256.

    Returns
    -------
    list of Finding
        One, named "generation".

    Examples
    --------
    >>> import torch
    >>> from wfverify import Discrete, rates
    >>> def generate(model, rows, length):
    ...     x = torch.full((rows, length), 20)
    ...     for j in range(length):
    ...         x[:, j] = torch.multinomial(model(x)[:, j].softmax(-1), 1)[:, 0]
    ...     return x
    >>> assert_generation(generate, Discrete(rates.absorbing(20)))[0].passed
    True
    """
    __tracebackhide__ = True
    setup = Setup(generate, process, mask_id, arrays, schedule, returns, length, carry_over)
    return require(check_generation(setup, Repeat(None), Context("generation", seed), steps))
