"""TensorFlow functions that share what XLA has compiled.

TensorFlow files each compiled program under its function's unique name, and never frees one: some
25 MB for each block of a training step. So where two traces have equal graphs, the first one's
function runs for both, each time on the caller's own variables.
"""

import hashlib
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.framework.ops import gradient_registry

_PROGRAMS: dict[bytes, Any] = {}
_LABELS = {"_class", "_gradient_op_type", "_user_specified_name"}  # attributes that are only names


def compiled(
    function: Callable[..., Any], specs: Callable[..., Any] | None = None, **options: Any
) -> Any:
    """`tf.function` with XLA. If there are `specs` for its one argument, it is traced only once."""
    tracer = tf.function(function, jit_compile=True, autograph=False, **options)
    programs: dict[Any, Any] = {}
    traced = None

    def run(*args: Any) -> Any:
        nonlocal traced
        if specs:
            trace = traced = traced or tracer.get_concrete_function(specs(*args))
        else:
            trace = tracer.get_concrete_function(*args)
        if trace not in programs:
            own = _without_graph(trace.inference_fn)
            _forget_custom_gradients(own)
            programs[trace] = _PROGRAMS.setdefault(_digest(own), own)
        signature = trace.function_type
        inputs = signature.unpack_inputs(signature.bind(*args))
        return signature.pack_output(programs[trace].call_flat(*inputs, *trace.captured_inputs))

    return run


def _without_graph(function: Any) -> Any:
    """The Python graph holds the model's weights, and a call has no need of it."""
    function._cached_graph = None
    for child in function.children:
        _without_graph(child)
    return function


def _forget_custom_gradients(function: Any) -> None:
    """Tracing leaves them in a global table, where those of `keras.remat` hold the whole model."""
    for node in function.cached_definition.node_def:
        attribute = node.attr.get("_gradient_op_type")
        if attribute and attribute.s.startswith(b"CustomGradient-"):
            gradient_registry._registry.pop(attribute.s.decode(), None)


def _digest(function: Any) -> bytes:
    """Of all that a function computes, leaving out the names, which hold counters."""
    definition = function.cached_definition
    arguments, nodes = definition.signature.input_arg, definition.node_def
    numbers = {each.name: number for number, each in enumerate([*arguments, *nodes])}
    children = {child.name.decode(): _digest(child) for child in function.children}

    def source(name: str) -> tuple[int, str]:
        node, _, output = name.partition(":")
        return numbers[node], output

    def attribute(value: Any) -> Any:
        called = [value.func] if value.HasField("func") else value.list.func
        digests = [children.get(each.name, each.name) for each in called]
        return digests or value.SerializeToString(deterministic=True)

    def attributes(owner: Any) -> Any:
        return [(key, attribute(owner.attr[key])) for key in sorted(set(owner.attr) - _LABELS)]

    parts: list[Any] = [
        [each.type for each in arguments],
        sorted((number, attributes(each)) for number, each in definition.arg_attr.items()),
        [source(definition.ret[each.name]) for each in definition.signature.output_arg],
        sorted(map(source, definition.control_ret.values())),
    ]
    for node in nodes:
        inputs = [source(name) for name in node.input if not name.startswith("^")]
        after = sorted(source(name[1:]) for name in node.input if name.startswith("^"))
        parts += [children.get(node.op, node.op), node.device, inputs, after, attributes(node)]
    return hashlib.sha256(repr(parts).encode()).digest()
