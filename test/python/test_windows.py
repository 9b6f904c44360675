"""Small convolutions, pooling and resampling are generated code, and large ones stay library steps."""

import pytest
import torch
import torch.nn.functional as F
from library_checks import assert_same_gradients
from snippets import Snippet, check_gradients, compile_snippet, normal
from support import DEVICE, assert_same, single_ops

import tsfuser

CHANNELS_LAST = {"memory_format": torch.channels_last}


def library_steps(snippet: Snippet) -> list[str]:
    with single_ops():
        return [step.name for step in tsfuser.explain(snippet.scripted, *snippet.arguments.values()).library_steps]


def assert_one_kernel(text: str, **arguments: object) -> Snippet:
    snippet = Snippet(text, optimize=True, **arguments)
    snippet.check_fused(1)
    assert not library_steps(snippet)
    return snippet


# Each has the sizes of its input and its weight.
STENCILS = {
    "F.conv2d(x, w, w[:, 0, 0, 0], [2, 1], [1, 2], [1, 2], 5)": ((2, 5, 7, 6), (5, 1, 3, 2)),
    "F.conv2d(F.pad(x, [1, 1, 1, 1], mode='reflect'), w, groups=2)": ((2, 4, 5, 6), (6, 2, 3, 3)),
    "F.conv1d(x, w, padding='same')": ((2, 9), (1, 2, 4)),
    "F.conv3d(x, w, None, [3, 3, 3], [2, 2, 2])": ((1, 1, 4, 1, 5), (2, 1, 2, 1, 2)),
}


@pytest.mark.parametrize("text", STENCILS)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_a_small_convolution_fuses_with_its_neighbours(text: str) -> None:
    x, w = (normal(shape, dtype=torch.float64) for shape in STENCILS[text])
    assert_one_kernel(f"x = x * 2; {text}.relu()", x=x, w=w)


@pytest.mark.parametrize(
    ("x", "w", "groups"),
    [((1, 3, 8, 8), (8, 3, 3, 3), 1), ((1, 2, 9, 9), (2, 1, 9, 9), 2), ((1, 32, 4, 4), (64, 1, 3, 3), 32)],
    ids=["dense", "wide", "channels-last"],
)
def test_other_convolutions_are_library_steps(x: tuple, w: tuple, groups: int) -> None:
    x, w = normal(x, dtype=torch.float64).contiguous(**CHANNELS_LAST), normal(w, dtype=torch.float64)
    snippet = Snippet(f"F.conv2d(x, w, groups={groups}).relu()", optimize=True, x=x, w=w)
    snippet.check_fused(None)
    assert library_steps(snippet) == ["conv2d"]


def test_a_stencil_has_the_derivatives_of_its_input() -> None:
    weight = normal(4, 1, 3, 2, dtype=torch.float64)

    def blur(x: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        return F.conv2d(x.sin(), weight, bias, (2, 1), (1, 2), (1, 2), groups=2)

    nodes = assert_same_gradients(blur, normal(2, 2, 6, 5).double(), normal(4).double(), trace=True)
    assert not [name for name in nodes if "Conv" in name]


def test_a_stencil_follows_autocast() -> None:
    snippet = Snippet("F.conv2d(x, w).relu()", optimize=True, x=normal(1, 2, 5, 5), w=normal(2, 2, 2, 2))
    with torch.autocast(DEVICE, torch.bfloat16):
        snippet.check_fused(1)


CHANGING = [
    "F.conv2d(x, x[:1, :, :2, :2], None, [2, 2], [1, 1])",
    "F.max_pool2d(x, [3, 2], [2, 3], [1, 0], ceil_mode=True)",
    "F.avg_pool2d(x, [3, 2], [2, 2], [1, 0], True, False)",
    "F.interpolate(x, scale_factor=1.5, mode='bilinear')",
    "F.interpolate(x, [x.size(3), x.size(2) + 40])",
    "F.grid_sample(x, x[..., :2].sin(), align_corners=False)",
]


@pytest.mark.parametrize("text", CHANGING)
def test_the_sizes_of_an_image_may_change(text: str) -> None:
    def image(*sizes: int) -> torch.Tensor:
        return normal(sizes, dtype=torch.float64).contiguous(**CHANNELS_LAST)

    snippet = assert_one_kernel(f"{text} * 2", x=image(2, 3, 6, 7))
    counts = [snippet.check_fused(1, x=image(2, 3, *sizes)) for sizes in [(7, 9), (9, 13), (8, 11), (10, 15)]]
    assert counts[-1].compiled + counts[-1].disk_hits == 0


@pytest.mark.parametrize("text", [CHANGING[0], "F.max_pool2d(x, [5, 5])", "F.pixel_unshuffle(x, 2)"])
def test_an_image_that_stops_fitting_raises_eagers_error(text: str) -> None:
    snippet = Snippet(f"{text.replace('x[:1, :, :2, :2]', 'w')} * 2", x=normal(2, 2, 6, 8), w=normal(1, 2, 6, 1))
    snippet.check_fused(None, x=normal(2, 2, 10, 12))
    snippet.check_raises(x=normal(2, 2, 3, 12))


def schedulers(text: str, **arguments: torch.Tensor) -> list[str]:
    with single_ops():
        told = tsfuser.explain(tsfuser.optimize(compile_snippet(text, arguments)[1]), *arguments.values())
    return [kernel.scheduler for kernel in told.kernels]


def test_an_image_that_is_stored_for_a_window_stays_channels_last() -> None:
    text = "F.avg_pool2d(F.mish(F.gelu(x.sin() * 2 + 1).exp().log1p()), [4, 4], [1, 1])"
    assert schedulers(text, x=normal(1, 64, 16, 16).contiguous(**CHANNELS_LAST)) == ["pointwise"] * 2


def test_threads_follow_the_rows_of_a_sampled_image() -> None:
    text = "F.grid_sample(x, grid, align_corners=True).relu()"
    assert schedulers(text, x=normal(8, 3, 64, 64), grid=normal(8, 256, 256, 2)) == ["pointwise"]


def test_max_pooling_chooses_as_eager_does_among_ties_and_nans() -> None:
    values = torch.tensor([0.0, 1.0, 1.0, -torch.inf, -torch.inf, torch.nan], device=DEVICE)
    x = values[torch.randint(6, (3, 7, 7), generator=torch.Generator().manual_seed(0))]
    x[0] = -torch.inf
    assert_one_kernel("a, b = F.max_pool2d_with_indices(x * 2, [3, 3], [2, 2], [1, 1]); a, b", x=x)
    assert check_gradients("F.max_pool2d(x * 2, [3, 3], [2, 2], [1, 1])", x=x).fallbacks == 0


def test_a_sample_outside_the_image_sees_none_of_it() -> None:
    image = torch.full((1, 2, 3, 3), torch.inf, device=DEVICE)
    grid = torch.tensor([[[[2.0, 0.0], [0.0, -1e30], [torch.nan, 0.0], [torch.inf, 0.0]]]], device=DEVICE)
    snippet = Snippet("F.grid_sample(x, grid, align_corners=False) + 1", optimize=True, x=image, grid=grid)
    assert not library_steps(snippet)
    assert_same(snippet.scripted(image, grid), (torch.ones(1, 2, 1, 4, device=DEVICE),))


def test_the_gradient_of_a_sampled_image_can_be_deterministic() -> None:
    text = "F.grid_sample(x * 2, grid, align_corners=False)"
    arguments = normal(2, 2, 3, 4).requires_grad_(), normal(2, 5, 3, 2)
    snippet = Snippet(text, optimize=True, x=arguments[0], grid=arguments[1])
    want = torch.autograd.grad(snippet.eager(*arguments)[0].square().sum(), arguments[0])
    torch.use_deterministic_algorithms(True)
    try:
        got = torch.autograd.grad(snippet.scripted(*arguments)[0].square().sum(), arguments[0])
    finally:
        torch.use_deterministic_algorithms(False)
    assert not library_steps(snippet)
    assert_same(got, want)
