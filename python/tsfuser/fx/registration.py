"""Makes `backend="tsfuser"` known to torch.compile even where the package's entry point is not installed."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.metadata import EntryPoint
from types import ModuleType

ENTRY_POINT = EntryPoint("tsfuser", "tsfuser.fx.backend:compile_graph", "torch_dynamo_backends")
_REGISTRY = "torch._dynamo.backends.registry"


def _add_to(registry: ModuleType) -> None:
    # register_backend will not do: if Dynamo imports tsfuser through the entry point, it then registers the name too.
    registry._BACKENDS.setdefault(ENTRY_POINT.name, ENTRY_POINT)


class _RegistryLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _add_to(module)


class _RegistryFinder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name == _REGISTRY else None
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        spec.loader = _RegistryLoader(name, spec.loader.path)
        return spec


def register_backend() -> None:
    """Importing Dynamo takes seconds, so this waits until something else does."""
    if _REGISTRY in sys.modules:
        _add_to(sys.modules[_REGISTRY])
    else:
        sys.meta_path.insert(0, _RegistryFinder())
