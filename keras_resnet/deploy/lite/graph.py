"""A TFLite model as a graph that can be edited, on LiteRT's own schema."""

import copy
from collections.abc import Sequence

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

Op = schema.BuiltinOperator
_TYPES = {
    schema.TensorType.FLOAT32: np.float32,
    schema.TensorType.FLOAT16: np.float16,
    schema.TensorType.INT32: np.int32,
    schema.TensorType.INT8: np.int8,
}


class LiteGraph:
    """Tensors are numbers, as in the file. `operators` is in the order of execution."""

    def __init__(self, content: bytes) -> None:
        self.model = schema.ModelT.InitFromPackedBuf(content, 0)
        self.main = self.model.subgraphs[0]
        self.tensors: list[schema.TensorT] = self.main.tensors
        self.operators: list[schema.OperatorT] = self.main.operators
        for operator in self.operators:
            operator.inputs, operator.outputs = list(map(int, operator.inputs)), list(map(int, operator.outputs))

    def kind(self, operator: schema.OperatorT) -> int:
        code = self.model.operatorCodes[operator.opcodeIndex]
        return int(max(code.builtinCode, code.deprecatedBuiltinCode))

    def set_kind(self, operator: schema.OperatorT, kind: int, version: int) -> None:
        codes = self.model.operatorCodes
        known = [(code.builtinCode, code.version) for code in codes]
        if (kind, version) not in known:
            codes.append(schema.OperatorCodeT(deprecatedBuiltinCode=min(kind, 127), builtinCode=kind, version=version))
            known.append((kind, version))
        operator.opcodeIndex = known.index((kind, version))

    def new_operator(self, kind: int, version: int, source: int, result: int) -> schema.OperatorT:
        operator = schema.OperatorT(inputs=[source], outputs=[result])
        self.set_kind(operator, kind, version)
        return operator

    def head(self) -> schema.OperatorT | None:
        """The last dense layer that reads more than one number."""
        dense = (op for op in reversed(self.operators) if self.kind(op) == Op.FULLY_CONNECTED)
        return next((op for op in dense if self.tensors[op.inputs[0]].shape[-1] > 1), None)

    def is_float(self, tensor: int) -> bool:
        return tensor >= 0 and self.tensors[tensor].type == schema.TensorType.FLOAT32

    def constant(self, tensor: int) -> np.ndarray | None:
        data = self.model.buffers[self.tensors[tensor].buffer].data if tensor >= 0 else None
        if data is None:
            return None
        return np.frombuffer(data, _TYPES[self.tensors[tensor].type]).reshape(self.tensors[tensor].shape)

    def new_tensor(
        self,
        like: int,
        dtype: type,
        value: np.ndarray | None = None,
        scale: Sequence[float] | np.ndarray = (),
        zero: int = 0,
        axis: int = 0,
    ) -> int:
        """A tensor of the same shape, constant if there is a `value`, and quantised if there is a `scale`."""
        tensor = copy.copy(self.tensors[like])
        tensor.type = next(code for code, known in _TYPES.items() if known is dtype)
        tensor.name, tensor.buffer, tensor.quantization = f"t{len(self.tensors)}", 0, None
        if value is not None:
            tensor.shape, tensor.shapeSignature, tensor.buffer = (
                list(value.shape),
                None,
                self.new_buffer(value.astype(dtype).tobytes()),
            )
        if len(scale):
            tensor.quantization = schema.QuantizationParametersT(
                scale=np.asarray(scale, np.float32),
                zeroPoint=np.full(len(scale), zero, np.int64),
                quantizedDimension=axis,
            )
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def new_buffer(self, data: bytes) -> int:
        self.model.buffers.append(schema.BufferT(data=np.frombuffer(data, np.uint8)))
        return len(self.model.buffers) - 1

    def to_bytes(self) -> bytes:
        """The file, without the tensors and weights that nothing uses any more."""
        model = copy.copy(self.model)
        main = copy.copy(self.main)
        used = sorted(
            {*main.inputs, *main.outputs, *(t for op in self.operators for t in op.inputs + op.outputs)} - {-1}
        )
        number = {-1: -1} | {tensor: i for i, tensor in enumerate(used)}
        main.inputs, main.outputs = ([number[t] for t in tensors] for tensors in (main.inputs, main.outputs))
        main.tensors, main.operators = [copy.copy(self.tensors[t]) for t in used], list(map(copy.copy, self.operators))
        for operator in main.operators:
            operator.inputs, operator.outputs = ([number[t] for t in ts] for ts in (operator.inputs, operator.outputs))
        model.subgraphs, model.signatureDefs = [main], None
        model.metadata = list(map(copy.copy, model.metadata or ()))
        model.buffers = [schema.BufferT()]
        for owner in (*main.tensors, *model.metadata):
            data = self.model.buffers[owner.buffer].data
            owner.buffer = 0 if data is None else len(model.buffers)
            model.buffers += [] if data is None else [_AlignedBuffer(data=data)]
        builder = flatbuffers.Builder(sum(len(buffer.data) + 64 for buffer in model.buffers[1:]) + (1 << 20))
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


class _AlignedBuffer(schema.BufferT):
    def Pack(self, builder: flatbuffers.Builder) -> int:
        builder.Prep(16, len(self.data))  # the schema asks for this, and its generated code leaves it out
        return int(super().Pack(builder))
