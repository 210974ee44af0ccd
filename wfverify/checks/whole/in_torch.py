"""The stand-in as a PyTorch module."""

from typing import Any, ClassVar

import numpy as np
import torch

from wfverify.checks.whole.stand_in import NO_GRADIENT, StandIn, numbers
from wfverify.subjects.functions import FunctionError

_TAKE_SIZES = (torch.Tensor.view, torch.Tensor.reshape)
_TAKE_INDICES = (torch.Tensor.__getitem__, torch.Tensor.__setitem__)


class Logits(torch.Tensor):
    """A tensor that also answers to `.logits`, as the output of a Hugging Face model does."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @property
    def logits(self) -> torch.Tensor:
        return self.__dict__.get("logits", self)

    @logits.setter
    def logits(self, value: torch.Tensor) -> None:
        self.__dict__["logits"] = value


class NarrowLogits(Logits):
    """Narrow logits, and all made from them, still take the mask's id, the vocabulary's size and a bias over it."""

    sizes: ClassVar[tuple[int, int, int]]
    """The mask's id, the vocabulary's size, and the number of logits."""

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        mask, vocabulary, width = cls.sizes
        if function in _TAKE_SIZES and args[0].shape[-1:] == (width,) and _ends_with(args, vocabulary):
            args = (*args[:-1], width)
        if function in _TAKE_INDICES and args[0].shape[-1:] == (width,) and mask >= width and _ends_with(args[1], mask):
            args = (args[0], (*args[1][:-1], width - 1), *args[2:])
        columns = [*range(width - 1), max(mask, width - 1)]
        args = [each[..., columns] if _is_bias(each, vocabulary) else each for each in args]
        return torch.Tensor.__torch_function__.__func__(cls, function, (cls,), args, kwargs)  # type: ignore[attr-defined]


def _is_bias(value: Any, vocabulary: int) -> bool:
    return type(value) is torch.Tensor and value.shape[-1:] == (vocabulary,) == (value.numel(),)


def _ends_with(values: Any, number: int) -> bool:
    return isinstance(values, tuple) and isinstance(values[-1], int) and values[-1] == number


class Runner(torch.nn.Module):
    device, dtype = torch.device("cpu"), torch.float32

    def __init__(self, stand_in: StandIn) -> None:
        super().__init__()
        self.stand_in = stand_in
        self.anchor = torch.nn.Parameter(torch.zeros(()))
        """The one parameter. Every answer depends on it, so that `backward` reaches them."""
        self._kind, self._tracked = Logits, False

    def forward(self, *arguments: Any, **keywords: Any) -> torch.Tensor:
        answer = torch.from_numpy(self.stand_in.predict(self.stand_in.read(arguments, keywords), _host))
        if self.anchor.requires_grad and torch.is_grad_enabled():
            call, answer, self._tracked = self.stand_in.calls[-1], answer + self.anchor, True
            answer.register_hook(lambda gradient: setattr(call, "gradient", _host(gradient)))
            answer = answer.clone()  # The user may write to it.
        return answer.as_subclass(self._kind)

    def run(self, arguments: tuple[Any, ...], keywords: dict[str, Any], differentiate: bool) -> np.ndarray:
        setup, width = self.stand_in.setup, self.stand_in.source.width
        # Not for a sampler, which may take the index of the mask's logit for its id.
        if differentiate and width < setup.source.width:
            self._kind, NarrowLogits.sizes = NarrowLogits, (setup.mask, setup.source.width, width)
        self.anchor.requires_grad_(differentiate)
        with torch.set_grad_enabled(differentiate):
            result = setup.function(self, *map(_tensor, arguments), **{k: _tensor(v) for k, v in keywords.items()})
            if not isinstance(result, torch.Tensor):
                return numbers(result)
            if result.requires_grad:
                result.sum().backward()
            elif self._tracked:
                raise FunctionError(NO_GRADIENT)
        return _host(result)


def _tensor(value: Any) -> Any:
    return torch.tensor(value) if isinstance(value, np.ndarray) else value


def _host(value: Any) -> np.ndarray:
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    value = value.as_subclass(torch.Tensor).detach()
    return (value.float() if value.dtype == torch.bfloat16 else value).numpy()
