"""The programs of sweep.py: six that it runs at every width, and others that each have a shape of their own."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor


def pointwise(x: Tensor, row: Tensor) -> Tensor:
    return torch.relu(x + row)


def softmax(x: Tensor, row: Tensor) -> Tensor:
    return torch.softmax(x, -1)


def layer_norm(x: Tensor, row: Tensor) -> Tensor:
    return F.layer_norm(x, [x.size(-1)], row, row)


def inner_sum(x: Tensor, row: Tensor) -> Tensor:
    return x.sum(1)


def outer_sum(x: Tensor, row: Tensor) -> Tensor:
    return x.sum(0)


def transpose(x: Tensor, row: Tensor) -> Tensor:
    return x.t().contiguous()


# With the number of times that each moves its input's bytes.
AT_EVERY_WIDTH = {pointwise: 2, softmax: 2, layer_norm: 2, inner_sum: 1, outer_sum: 1, transpose: 2}


def batch_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.silu(F.batch_norm(x, None, None, weight, bias, True))


def group_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.silu(torch.group_norm(x, 32, weight, bias))


def outer_variance(x: Tensor) -> Tensor:
    return x.var(0)


def whole_variance(x: Tensor) -> Tensor:
    return x.var()


def outer_softmax(x: Tensor) -> Tensor:
    return torch.softmax(x, 1)


def capped_softmax(x: Tensor) -> Tensor:
    return torch.softmax(torch.tanh(x / 30.0) * 30.0, -1)


def channel_sum(x: Tensor) -> Tensor:
    return x.sum([0, 2])


def max_pool(x: Tensor) -> Tensor:
    return F.max_pool2d(torch.relu(x), 3, 2, 1)


def average_pool(x: Tensor) -> Tensor:
    return F.avg_pool2d(torch.relu(x), 2)


def nearest(x: Tensor) -> Tensor:
    return F.interpolate(torch.relu(x), scale_factor=2.0)


def bilinear(x: Tensor) -> Tensor:
    return F.interpolate(torch.relu(x), scale_factor=2.0, mode="bilinear")


def depthwise(x: Tensor, filters: Tensor) -> Tensor:
    return torch.relu(F.conv2d(x, filters, padding=1, groups=x.size(1)))


def pixel_shuffle(x: Tensor) -> Tensor:
    return F.pixel_shuffle(torch.relu(x), 2)


def cumsum(x: Tensor) -> Tensor:
    return torch.cumsum(x * 0.5, -1)


def cross_entropy(x: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(x, labels, reduction="none")


def scatter(x: Tensor, places: Tensor) -> Tensor:
    return torch.zeros_like(x).scatter(1, places, x * 0.5)


def searchsorted(x: Tensor, borders: Tensor) -> Tensor:
    return torch.searchsorted(borders, x * 0.5)


def grid_sample(x: Tensor, grid: Tensor) -> Tensor:
    return F.grid_sample(x, grid * 0.9, align_corners=False)


def nothing(x: Tensor) -> tuple[Tensor, ...]:
    return ()


def channel_weights(x: Tensor) -> tuple[Tensor, ...]:
    return x.new_empty(x.size(1)).uniform_(0.5, 1), x.new_empty(x.size(1)).normal_()


def channel_filters(x: Tensor) -> tuple[Tensor, ...]:
    return (x.new_empty(x.size(1), 1, 3, 3).normal_(),)


def class_labels(x: Tensor) -> tuple[Tensor, ...]:
    return (torch.randint(x.size(1), x.shape[:1], device=x.device),)


def permutations(x: Tensor) -> tuple[Tensor, ...]:
    return (torch.rand(x.shape, device=x.device).argsort(1),)


def sorted_borders(x: Tensor) -> tuple[Tensor, ...]:
    return (x.new_empty(1000).normal_().sort().values,)


def rotated_grid(x: Tensor) -> tuple[Tensor, ...]:
    rotation = x.new_tensor([[0.96, -0.28, 0], [0.28, 0.96, 0]]).expand(len(x), 2, 3)
    return (F.affine_grid(rotation, list(x.shape), align_corners=False),)


@dataclass(frozen=True)
class Shaped:
    """A program over a batch of samples of one shape. The batch has the size that gives the traffic asked for."""

    program: Callable[..., Tensor]
    sample: tuple[int, ...]
    passes: float  # about how many times it moves its input's bytes
    others: Callable[[Tensor], tuple[Tensor, ...]] = nothing  # the arguments after the first
    channels_last: bool = False
    trains: bool = False
    rereads: int = 0  # of a tensor as large as the input, where statistics must be known before it is used
    streams: bool = True  # if not, it jumps about in memory, and is held only against eager

    @property
    def name(self) -> str:
        words = [self.program.__name__, "x".join(map(str, self.sample))]
        return "_".join(words + ["nhwc"] * self.channels_last + ["training"] * self.trains)

    def input_from(self, pool: Tensor, megabytes: float) -> Tensor:
        elements = math.prod(self.sample)
        batch = int(megabytes * 1e6 / (self.passes * elements * pool.itemsize)) + 1
        flat = pool[: batch * elements]
        if self.channels_last:
            return flat.view(batch, *self.sample[1:], self.sample[0]).movedim(-1, 1)
        return flat.view(batch, *self.sample)


SHAPED = [
    Shaped(batch_norm, (256, 56, 56), 3, channel_weights, channels_last=True, rereads=1),
    Shaped(batch_norm, (256, 56, 56), 8, channel_weights, channels_last=True, trains=True, rereads=4),
    Shaped(group_norm, (256, 64, 64), 3, channel_weights, channels_last=True, rereads=1),
    Shaped(group_norm, (256, 64, 64), 8, channel_weights, channels_last=True, trains=True, rereads=4),
    Shaped(outer_variance, (1024,), 1),
    Shaped(whole_variance, (1024,), 1),
    Shaped(outer_softmax, (1024, 32768), 2),
    Shaped(capped_softmax, (577,), 2),
    Shaped(channel_sum, (512, 1024), 1),
    Shaped(channel_sum, (1024, 49), 1),
    Shaped(max_pool, (64, 112, 112), 1.25),
    Shaped(max_pool, (64, 112, 112), 1.25, channels_last=True),
    Shaped(average_pool, (64, 112, 112), 1.25),
    Shaped(nearest, (64, 64, 64), 5),
    Shaped(bilinear, (64, 64, 64), 5),
    Shaped(depthwise, (96, 56, 56), 2, channel_filters),
    Shaped(depthwise, (96, 56, 56), 2, channel_filters, channels_last=True),
    Shaped(pixel_shuffle, (64, 64, 64), 2),
    Shaped(cumsum, (4096,), 2),
    Shaped(cross_entropy, (32000,), 1, class_labels),
    Shaped(scatter, (1024,), 4, permutations, streams=False),
    Shaped(searchsorted, (1024,), 3, sorted_borders, streams=False),
    Shaped(grid_sample, (16, 128, 128), 2, rotated_grid, streams=False),
]
