"""Writes small .onnx files from ONNX's text form."""

import numpy as np
import onnx
from onnx import numpy_helper


def write_onnx(path, text, opset=17, **constants):
    """`text` is a graph without its name. A constant is an array, or the shape of a random one."""
    header = f'<ir_version: 9, opset_import: ["" : {opset}, "com.microsoft" : 1]>'
    model = onnx.parser.parse_model(f"{header} model {text}")
    generator = np.random.default_rng(0)
    for name, array_or_shape in constants.items():
        array = (
            generator.normal(0, 0.4, array_or_shape).astype(np.float32)
            if isinstance(array_or_shape, tuple)
            else np.asarray(array_or_shape)
        )
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    onnx.save(model, path)
    return path
