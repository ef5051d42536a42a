"""How fast these cores multiply int8 matrices, and how many such operations a model's pairs need."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from rerankd.common.cores import usable_cores
from rerankd.models.files import find

_ROWS, _INNER, _COLUMNS = 384, 768, 768  # large enough to hide the call, and small enough for the cache
_PRODUCTS = 200


def int8_operations_per_s() -> float:
    """The best of several rounds of a bare integer product, with a thread on each core."""
    random = np.random.default_rng(0)
    weights = numpy_helper.from_array(random.integers(-127, 128, (_INNER, _COLUMNS), np.int8), "w")
    graph = helper.make_graph(
        [helper.make_node("MatMulInteger", ["x", "w"], ["y"])],
        "product",
        [helper.make_tensor_value_info("x", TensorProto.UINT8, [_ROWS, _INNER])],
        [helper.make_tensor_value_info("y", TensorProto.INT32, None)],
        [weights],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    feed, cores = {"x": random.integers(0, 256, (_ROWS, _INNER), np.uint8)}, usable_cores()

    def multiply(_: int) -> None:
        for _ in range(_PRODUCTS):
            session.run(None, feed)

    times_s = []
    with ThreadPoolExecutor(cores) as pool:
        for _ in range(5):
            start = time.perf_counter()
            list(pool.map(multiply, range(cores)))
            times_s.append(time.perf_counter() - start)
    return 2 * _ROWS * _INNER * _COLUMNS * _PRODUCTS * cores / min(times_s)


def int8_operations_per_token(model: str) -> int:
    """In the layers that are computed for every token, which is all but the last. Attention is not in int8."""
    config = find(model).read_json("config.json")
    width, inner = config["hidden_size"], config["intermediate_size"]
    return int(2 * (4 * width * width + 2 * width * inner) * (config["num_hidden_layers"] - 1))
