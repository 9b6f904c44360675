"""Copies the Python half of a ScriptModule.

A ScriptModule is a C++ module, `_c`, inside a Python wrapper. The wrapper holds the hooks that Python runs, the methods
and attributes that TorchScript did not compile, and the wrappers of the submodules. A traced module, and an instance of
a ScriptModule subclass, is a second wrapper around the first, which it keeps as `_actual_script_module`.
"""

import copy
from collections import deque
from types import MethodType
from typing import Any

import torch
from torch.jit._script import RecursiveScriptModule, ScriptModule
from torch.jit._trace import TopLevelTracedModule, TracedModule
from torch.nn.modules.module import _WrappedHook

# The attributes of a wrapper that stand for its C++ module.
_CPP_VIEWS = {"_c", "_parameters", "_buffers", "_modules", "_concrete_type"}


class _WrapperCopier:
    def __init__(self) -> None:
        self._copies: dict[int, Any] = {}  # by the id of the original
        self._cpp_copies: dict[int, Any] = {}  # by the hash of the original, which is its address
        self._wrappers: list[tuple[Any, Any]] = []

    def wrap(self, original: Any, cpp_copy: Any) -> Any:
        """Wrappers with the classes and the nesting of `original`. `copy_attributes` then fills them."""
        if id(original) in self._copies:
            return self._copies[id(original)]
        if (inner := vars(original).get("_actual_script_module")) is not None:
            self.wrap(inner, cpp_copy)
            # A TracedModule refuses every call, though its method exists. Its subclass makes the call.
            is_traced = type(original) is TracedModule
            wrapper = object.__new__(TopLevelTracedModule if is_traced else type(original))
        else:
            self._cpp_copies[hash(original._c)] = cpp_copy
            wrapper = RecursiveScriptModule(cpp_copy)
            wrapper._concrete_type = torch._C.ConcreteModuleType.from_jit_type(cpp_copy._type())
            # A frozen module has no wrappers for the submodules that it keeps, so neither has its copy.
            for name, child in original._modules.items():
                wrapper._modules[name] = self.wrap(child, cpp_copy.getattr(name))
            RecursiveScriptModule._finalize_scriptmodule(wrapper)
        self._copies[id(original)] = wrapper
        self._wrappers.append((original, wrapper))
        return wrapper

    def copy_attributes(self) -> None:
        for original, wrapper in self._wrappers:
            for name, value in vars(original).items():
                if name not in _CPP_VIEWS:
                    vars(wrapper)[name] = self._copy_of(value)
            _retype_hooks(wrapper._forward_pre_hooks, wrapper._c._get_forward_pre_hooks())
            _retype_hooks(wrapper._forward_hooks, wrapper._c._get_forward_hooks())

    def _copy_of(self, value: Any) -> Any:
        """Containers are copied, and what is bound to the original is bound to the copy. Other objects are shared."""
        if id(value) in self._copies:
            return self._copies[id(value)]
        if isinstance(value, list | deque | set | dict):
            return self._copy_of_container(value)
        if isinstance(value, tuple):
            elements = [self._copy_of(element) for element in value]
            is_same = all(new is old for new, old in zip(elements, value, strict=True))
            return value if is_same else tuple.__new__(type(value), elements)
        if isinstance(value, MethodType) and isinstance(value.__self__, ScriptModule):
            return MethodType(value.__func__, self._copy_of(value.__self__))
        if isinstance(value, torch.ScriptMethod) and hash(value.owner) in self._cpp_copies:
            method = self._cpp_copies[hash(value.owner)]._get_method(value.name)
            vars(method).update(vars(value))
            return method
        if isinstance(value, property):
            return property(*map(self._copy_of, (value.fget, value.fset, value.fdel)))
        if isinstance(value, _WrappedHook):
            return _WrappedHook(self._copy_of(value.hook), self._copy_of(value.module()) if value.with_module else None)
        return value

    def _copy_of_container(self, original: Any) -> Any:
        container = self._copies[id(original)] = copy.copy(original)
        if not isinstance(original, set):
            for key, element in original.items() if isinstance(original, dict) else enumerate(original):
                if (duplicate := self._copy_of(element)) is not element:
                    container[key] = duplicate
        return container


def _retype_hooks(hooks: dict[int, Any], compiled: list[Any]) -> None:
    """A compiled hook takes only the type of its own module, so the copy's hooks take the place of the original's."""
    by_name = {hook.name: hook for hook in compiled}
    for key, hook in hooks.items():
        if isinstance(hook, torch.jit.ScriptFunction):
            hooks[key] = by_name.get(hook.name, hook)


def wrap_like(original: ScriptModule, cpp_copy: torch._C.ScriptModule) -> ScriptModule:
    """`cpp_copy`, a copy of `original._c`, with all that Python has added to `original` and its submodules."""
    copier = _WrapperCopier()
    wrapper: ScriptModule = copier.wrap(original, cpp_copy)
    copier.copy_attributes()
    return wrapper
