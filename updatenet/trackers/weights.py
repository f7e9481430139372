"""Building layers from a checkpoint's tensors, with their keys and shapes validated."""

from collections.abc import Mapping

from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from updatenet.trackers.layers import build_conv


class WeightsError(Exception):
    """The tensors do not fit the architecture. The loader adds the path to the message."""


class Weights:
    """A state dict that records which keys were read, so that loading is strict.

    Args:
        tensors: the state dict.
        is_folded: whether each BatchNorm is already folded into its convolution, as in ONNX.
    """

    def __init__(self, tensors: Mapping[str, Tensor], *, is_folded: bool = False) -> None:
        self._tensors, self._is_folded = tensors, is_folded
        self._unused_keys = {key for key in tensors if not key.endswith("num_batches_tracked")}

    def __contains__(self, key: str) -> bool:
        return key in self._tensors

    def has_prefix(self, prefix: str) -> bool:
        return any(key.startswith(prefix) for key in self._tensors)

    def ignore_prefix(self, prefix: str) -> None:
        self._unused_keys = {key for key in self._unused_keys if not key.startswith(prefix)}

    def list_unused_keys(self) -> list[str]:
        return sorted(self._unused_keys)

    def read_tensor(self, key: str, *shape: int | None) -> Tensor:
        """Return the tensor `key` in float64. In `shape`, None matches any positive length."""
        if key not in self._tensors:
            raise WeightsError(f"the key {key} is missing from the weights")
        actual = tuple(self._tensors[key].shape)
        pairs = zip(shape, actual, strict=False)
        if len(actual) != len(shape) or 0 in actual or any(a not in (None, b) for a, b in pairs):
            expected = str(shape).replace("None", "any")
            raise WeightsError(f"{key} has shape {actual}; expected {expected}")
        self._unused_keys.discard(key)
        return self._tensors[key].detach().double()

    def read_conv(
        self,
        name: str,
        norm: str | None = None,
        *,
        inputs: int,
        outputs: int | None = None,
        kernel: int = 1,
        stride: int = 1,
        padding: int = 0,
        groups: int = 1,
        bias: bool = True,
        eps: float = 1e-5,
    ) -> nn.Conv2d:
        """Return the convolution `name`, with the BatchNorm `norm` folded into it.

        Args:
            name: the prefix of the convolution's keys.
            norm: the prefix of the keys of the BatchNorm that follows it, if any.
            inputs: the number of input channels.
            outputs: the number of output channels; by default, any.
            kernel: the kernel's side.
            stride: as for `nn.Conv2d`.
            padding: as for `nn.Conv2d`.
            groups: as for `nn.Conv2d`.
            bias: whether the convolution has a bias before folding.
            eps: the BatchNorm's epsilon.
        """
        weight = self.read_tensor(f"{name}.weight", outputs, inputs // groups, kernel, kernel)
        if inputs % groups or len(weight) % groups:
            raise WeightsError(
                f"{name}.weight has shape {tuple(weight.shape)} and {inputs} input channels; "
                f"expected channel counts that are multiples of groups={groups}"
            )
        outputs = len(weight)
        has_bias = bias or (norm is not None and self._is_folded)
        offset = (
            self.read_tensor(f"{name}.bias", outputs) if has_bias else weight.new_zeros(outputs)
        )
        if norm and not self._is_folded:
            mean, variance, gain, shift = (
                self.read_tensor(f"{norm}.{key}", outputs)
                for key in ("running_mean", "running_var", "weight", "bias")
            )
            weight, offset = fuse_conv_bn_weights(weight, offset, mean, variance, eps, gain, shift)
        return build_conv(weight, offset, stride, padding, groups)

    def read_linear(self, name: str, inputs: int, outputs: int | None = None) -> nn.Conv2d:
        """Return the linear layer `name` as a 1x1 convolution."""
        weight = self.read_tensor(f"{name}.weight", outputs, inputs)
        return build_conv(weight[:, :, None, None], self.read_tensor(f"{name}.bias", len(weight)))
