"""`explain`, `spec`, and the part of `to` that the compiled core hands over."""

from collections.abc import Callable
from functools import partial
from typing import Any

from interop._base.aliases import Target, Tensor, Tree
from interop._base.dtypes import kind_of
from interop._base.errors import InteropError
from interop._base.spec import Plan, Spec
from interop._convert.arguments import read_request
from interop._convert.external import EXTERNAL
from interop._convert.leftovers import warn_of_leftovers
from interop._convert.namespaces import within_namespace
from interop._convert.narrowing import note_narrowing
from interop._convert.planner import plan, run_plan
from interop._convert.sources import describe, guarded, source_of, tensor_source, whole_source
from interop._convert.tables.columns import read_table
from interop._convert.tables.export import require_castable
from interop._convert.tables.views import viewer_for
from interop._convert.ties import Repeats
from interop._core import LoadedBackend, Request, Upcalls, convert_tree, shielded
from interop._protocol.producers import download
from interop._protocol.shields import Shielded
from interop._trees.containers import registered_base
from interop._trees.walk import SparingWalk


def _leaf_request(x: object, source: LoadedBackend, request: Request) -> Request:
    return request.for_leaf(x, lambda x: describe(x, source).dtype)


def _checked(x: Tensor, source: LoadedBackend, request: Request) -> tuple[LoadedBackend, Request]:
    """A table is checked while its columns still have names."""
    if source is EXTERNAL and request.dtype and kind_of(request.dtype) in ("int", "bool"):
        guarded(x, None, partial(_require_castable, x, request.dtype))
    return within_namespace(x, source, request)


def _require_castable(x: Tensor, dtype: str) -> None:
    if table := read_table(x):
        require_castable(table, dtype)


def _convert(x: Tensor, source: LoadedBackend, request: Request) -> Tensor:
    source, request = _checked(x, source, request)
    return request.convert(x, source)


class _TensorWalk(SparingWalk):
    """A subclass visits the tensors. Other leaves pass through, and are noted."""

    visit: Callable[[Tensor, LoadedBackend], Any]

    def leaf(self, node: Any) -> Any:
        try:
            if source := source_of(node):
                return self.visit(node, source)
        except InteropError:
            if tensor_source(node):  # asked only now, as it can take a copy to tell
                raise
        self.passed = self.passed or []
        self.passed.append(node)
        return node

    def warn_of_passed(self, tree: Tree, request: Request | None) -> None:
        keeps_own = request and not (
            request.dtype or request.copy or (request.commit and request.device != "cpu")
        )
        warn_of_leftovers(tree, self.passed or [], request.target.name if request and keeps_own else None)


class _Converting(_TensorWalk):
    """The core runs this walk, and converts the tensors of known types itself."""

    repeats: Repeats | None = None

    def visits_again(self, node: Any) -> bool:
        if not self.request.separates_values():
            return False
        self.repeats = self.repeats or Repeats(self.root)
        return self.repeats.holds_values(node)

    def visit(self, x: Tensor, source: LoadedBackend) -> Tensor:
        return _convert(x, source, _leaf_request(x, source, self.request))


def _map_tensors(visit: Callable[[Tensor, LoadedBackend], Any], tree: Tree, request: Request | None) -> Tree:
    walk = _TensorWalk()
    walk.visit = visit
    result = walk.run(tree, opens_builtins=True, once=True)
    walk.warn_of_passed(tree, request)
    return result


def convert_other(x: Tree, request: Request) -> Tree:
    """Converts anything whose type the compiled path has not met."""
    if viewer_for(type(x)) and not registered_base(type(x)):
        return _convert(x, EXTERNAL, request) if request.dtype else request.convert(x, EXTERNAL)
    if source := whole_source(x):
        return _convert(x, source, request)
    return convert_tree(x, request)


def _describe_numeric(x: Tensor, source: LoadedBackend) -> Any:
    # A backend can describe its tensors of strings, which are not ours to describe.
    return describe(x, source) if source is EXTERNAL or source.adapter.is_numeric(x) else x


@shielded
def spec(x: Tree) -> Tree:
    """A tensor's Spec, or a container with a Spec in place of each tensor.

    >>> print(spec(np.zeros((2, 3), "int8")))
    numpy int8[2, 3] on cpu
    """
    if source := whole_source(x):
        return describe(x, source)
    return _map_tensors(_describe_numeric, x, None)


def _unchanged(found: Spec) -> Plan:
    return Plan(True, "it already is what was asked for", found, found)


def _explain_tensor(x: Tensor, source: LoadedBackend, request: Request) -> Plan:
    source, request = _checked(x, source, request)
    step = guarded(x, request.target.name, lambda: plan(x, source, request))
    if step.check:
        guarded(x, request.target.name, step.check)
    found, outcome = describe(x, source), step.outcome
    if step.unchanged:
        return _unchanged(found)
    name = request.target.name
    result = Spec(name, outcome.dtype, found.shape, outcome.device, outcome.layout, sharding=outcome.sharding)
    return Plan(not step.reason, step.reason or f"{name} can use the memory as it is", found, result)


def explain(
    x: Tree,
    target: Target,
    *,
    dtype: Any = None,
    device: Any = None,
    layout: str | None = None,
    copy: bool | None = None,
) -> Tree:
    """The Plan that `to` would follow with these arguments, or a container of Plans. Raises if `to` would.

    >>> print(explain(np.zeros(3), "numpy", dtype="int8"))
    numpy float64[3] on cpu -> numpy int8[3] on cpu: copies, as float64 is cast to int8
    """
    request = read_request(target, dtype=dtype, device=device, layout=layout, copy=copy)
    if source := whole_source(x):
        if request.leaves_alone(x, source, target):
            return _unchanged(Spec(source.name, str(x.dtype), x.shape, source.adapter.device_of(x)))
        return _explain_tensor(x, source, request)
    return _map_tensors(
        lambda leaf, source: _explain_tensor(leaf, source, _leaf_request(leaf, source, request)), x, request
    )


explain = shielded(explain, like_to=True)
Upcalls(
    read_request=read_request,
    run_plan=run_plan,
    convert_other=convert_other,
    converting=_Converting,
    note_narrowing=note_narrowing,
    download=download,
    shields=Shielded(lambda function, args, kwargs: function(*args, **kwargs)),
).install()
