"""What a traced graph would do on a GPU, read from TensorFlow's registry of kernels.

A kernel reads and writes each tensor in the GPU's memory or in the host's. Where the host reads
what the GPU wrote, it has to wait until the GPU has done all its work so far.
"""

import functools
from typing import NamedTuple

import tensorflow as tf
from tensorflow.python.framework import kernels

_ALWAYS_ON_HOST = tf.string, tf.resource
_SIZED_BY_THE_DATA = "Where", "Unique", "DynamicPartition"  # the host keeps every tensor's shape
# Operations that run other graphs: for each graph, the number of inputs that it does not get.
_CALLS = {
    "PartitionedCall": {"f": 0},
    "While": {"cond": 0, "body": 0},
    "If": {"then_branch": 1, "else_branch": 1},
}


class OnGpu(NamedTuple):
    """Each entry names a node. One that is in a loop has "body/" or "cond/" in its name."""

    without_kernel: list[str]
    copies_to_host: list[str]  # "the node that wrote it (its type) -> the type of one that reads"


def on_gpu(function):
    """Place a concrete function on a GPU, as far as its results and its side effects need it."""
    found = OnGpu([], [])
    _place(function.graph, [], found, "")
    return found


def _place(graph, inputs_on_gpu, found, prefix):
    """Add to `found`, and say of each of the graph's outputs whether it is in the GPU's memory."""
    in_gpu = {x.name: x.dtype not in (tf.int32, *_ALWAYS_ON_HOST) for x in graph.inputs}
    in_gpu |= {x.name: where for x, where in zip(graph.inputs, inputs_on_gpu, strict=False)}
    constants, copied = set(), set()

    def read_on_host(tensor, reader):
        if in_gpu[tensor.name] and tensor.op not in constants and tensor.name not in copied:
            copied.add(tensor.name)
            found.copies_to_host.append(f"{prefix}{tensor.op.name} ({tensor.op.type}) -> {reader}")

    for op in _needed(graph):
        if op.type == "Placeholder":
            continue
        if not op.op_def.is_stateful and all(x.op in constants for x in op.inputs):
            constants.add(op)  # it is folded before the graph runs
        given = [in_gpu[x.name] and x.op not in constants for x in op.inputs]
        if called := _CALLS.get(op.type.removeprefix("Stateless").removeprefix("Stateful")):
            for attribute, skipped in called.items():
                inner = graph._get_function(op.get_attr(attribute).name).graph
                results = _place(inner, given[skipped:], found, f"{prefix}{op.name}/{attribute}/")
                if attribute == "cond" and results[0]:
                    found.copies_to_host.append(f"{prefix}{op.name}/cond/ -> {op.type}")
                if skipped:
                    read_on_host(op.inputs[0], op.type)
            in_gpu |= {x.name: where for x, where in zip(op.outputs, results, strict=True)}
        elif op.type in ("Identity", "IdentityN"):  # these are optimised away
            in_gpu |= {x.name: where for x, where in zip(op.outputs, given, strict=True)}
        else:
            kernel = _kernel(op)
            if kernel is None and op not in constants:
                found.without_kernel.append(f"{prefix}{op.name} ({op.type})")
            for tensor, on_host in _on_host(op, op.op_def.input_arg, op.inputs, kernel):
                if on_host:
                    read_on_host(tensor, op.type)
            for tensor, on_host in _on_host(op, op.op_def.output_arg, op.outputs, kernel):
                in_gpu[tensor.name] = not on_host
            if op.type in _SIZED_BY_THE_DATA:
                read_on_host(op.outputs[0], "its size")
    return [in_gpu[x.name] and x.op not in constants for x in graph.outputs]


def _needed(graph):
    """The operations that run, in order."""
    needed, waiting = set(), [x.op for x in graph.outputs] + list(graph.control_outputs)
    while waiting:
        if (op := waiting.pop()) not in needed:
            needed.add(op)
            waiting += [x.op for x in op.inputs] + op.control_inputs
    return [op for op in graph.get_operations() if op in needed]


def _kernel(op):
    def allows(constraint):
        value = op.get_attr(constraint.name)
        dtypes = value if isinstance(value, list) else [value]
        return all(x.as_datatype_enum in constraint.allowed_values.list.type for x in dtypes)

    return next((x for x in _gpu_kernels(op.type) if all(map(allows, x.constraint))), None)


@functools.cache
def _gpu_kernels(op_type):
    registered = kernels.get_registered_kernels_for_op(op_type).kernel
    usable = [x for x in registered if not x.label]
    return [x for device in ("GPU", "DEFAULT") for x in usable if x.device_type == device]


def _on_host(op, arguments, tensors, kernel):
    """Each of `tensors`, and whether `kernel` has it in the host's memory."""
    names = []
    for argument in arguments:
        count = op.get_attr(argument.number_attr) if argument.number_attr else 1
        if argument.type_list_attr:
            count = len(op.get_attr(argument.type_list_attr))
        names += [argument.name] * count
    for name, tensor in zip(names, tensors, strict=True):
        yield (
            tensor,
            not kernel or name in kernel.host_memory_arg or tensor.dtype in _ALWAYS_ON_HOST,
        )
