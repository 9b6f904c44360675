"""Lets numpy's arrays and numbers stand for Python's lists and numbers.

They are converted before a method looks at them, since they answer Python's questions differently: `np.array([0])` is
false, and `np.int64(0)` is no int.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch

Class = TypeVar("Class")
Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def without_numpy(argument: Any) -> Any:
    """`argument` with each numpy value in it, at any depth, as a Python list or number."""
    if isinstance(argument, list | tuple):
        return [without_numpy(element) for element in argument]
    if isinstance(argument, dict):
        return {without_numpy(key): without_numpy(value) for key, value in argument.items()}
    # numpy need not be installed, so its values are known by their method. A torch.Tensor is data, and stays.
    is_numpy = hasattr(type(argument), "tolist") and not isinstance(argument, torch.Tensor)
    return argument.tolist() if is_numpy else argument


def accepts_numpy_arguments(method: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    @functools.wraps(method)
    def converting(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        return method(args[0], *without_numpy(args[1:]), **without_numpy(kwargs))  # type: ignore[arg-type]

    return converting


def accepts_numpy(cls: type[Class]) -> type[Class]:
    """Converts the arguments of every public method."""
    for name, method in list(vars(cls).items()):
        if inspect.isfunction(method) and not name.startswith("_"):
            setattr(cls, name, accepts_numpy_arguments(method))
    return cls
