"""Ordinary ONNX graphs get gradients, and those gradients are the original network's."""

from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper, parser
from onnxruntime.quantization import QuantFormat, QuantType, quantize_dynamic, quantize_static
from onnxruntime.transformers.float16 import convert_float_to_float16
from torch import nn
from torchvision import models
from torchvision.models import convnext, efficientnet, mobilenetv3, resnet

import robustsign
from robustsign.attacks.pixels import to_floats
from tests.helpers import class_folders, cli, figures, own_answers, random_pixels, save_onnx, small_cnn

pytestmark = pytest.mark.filterwarnings("ignore")


def gradient(scorer, images):
    images = images.clone().requires_grad_()
    scores = scorer(images)
    return torch.autograd.grad((scores[:, 0] - scores[:, 1]).sum(), images)[0].flatten(1)


def tiny_resnet():
    layers = nn.Conv2d(3, 8, 3, 2), nn.MaxPool2d(3, 2, 1), resnet.BasicBlock(8, 8), nn.AdaptiveAvgPool2d(1)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(8, 1000))


NETWORKS = {
    "resnet": tiny_resnet,
    "mobilenet": lambda: models.MobileNetV3([mobilenetv3.InvertedResidualConfig(8, 3, 16, 8, True, "HS", 1, 1, 1)], 16),
    "efficientnet": lambda: models.EfficientNet([efficientnet.MBConvConfig(2, 3, 1, 8, 8, 1)], 0.1),
    "convnext": lambda: models.ConvNeXt([convnext.CNBlockConfig(8, None, 2)], layer_scale=0.5),
    "vit": lambda: models.VisionTransformer(16, 4, 1, 2, 16, 16),
    "swin": lambda: models.SwinTransformer([4, 4], 8, [2], [2], [2, 2]),
}


def rewritten(original, images):
    """The file in half precision and in each form of int8."""

    def static(path, **options):
        batches = iter({"x": image[None].contiguous().numpy()} for image in images)
        quantize_static(original, path, SimpleNamespace(get_next=lambda: next(batches, None)), **options)

    paths = [original.with_name(f"{form}.onnx") for form in ("half", "qdq", "qoperator", "dynamic")]
    onnx.save(convert_float_to_float16(onnx.load(original), keep_io_types=True), paths[0])
    static(paths[1])
    static(paths[2], quant_format=QuantFormat.QOperator, activation_type=QuantType.QUInt8, per_channel=True)
    quantize_dynamic(original, paths[3], weight_type=QuantType.QUInt8)
    return paths


@pytest.mark.parametrize("name", NETWORKS)
def test_default_exports_of_torchvision_in_float_half_and_int8(tmp_path, name):
    torch.manual_seed(0)
    network, images = NETWORKS[name]().eval(), to_floats(random_pixels(16, 16))
    for layer in network.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            layer.reset_parameters()  # torchvision starts some heads at zero
    torch.onnx.export(network, (images[:1].contiguous(),), tmp_path / "m.onnx", input_names=["x"], verbose=False)
    expected = gradient(network, images[:3])
    for path in (tmp_path / "m.onnx", *rewritten(tmp_path / "m.onnx", images)):
        model = robustsign.load_model(path)
        assert model.target.surrogates, model.card["notes"]
        likeness = torch.cosine_similarity(gradient(model.target.surrogates[0], images[:3]), expected)
        assert likeness.mean() > (0.9999 if path.stem == "m" else 0.9), path.stem


# From x, N×3×6×6, to y.
OPERATORS = {
    "same padding": (11, 'y = MaxPool <kernel_shape = [2, 2], auto_pad = "SAME_UPPER"> (x)'),
    "odd padding": (19, "y = AveragePool <kernel_shape = [3, 3], pads = [0, 0, 1, 1], strides = [2, 2]> (x)"),
    "upsample": (9, 's = Constant <value = float[4] {1, 1, 2, 2}> () y = Upsample <mode = "linear"> (x, s)'),
    "antialias": (
        18,
        "s = Constant <value = int64[2] {4, 3}> () "
        'y = Resize <mode = "cubic", antialias = 1, axes = [2, 3]> (x, , , s)',
    ),
    "backward slice": (
        13,
        "a = Constant <value_ints = [-2, 1]> () b = Constant <value_ints = [-99, 5]> () "
        "c = Constant <value_ints = [3, -2]> () d = Constant <value_ints = [-2, 1]> () y = Slice (x, a, b, c, d)",
    ),
    "split and gelu": (20, "a, b = Split <axis = 2, num_outputs = 2> (x) c = Gelu (a) y = Mul (c, b)"),
    "axes": (
        18,
        "a = Constant <value_ints = [-1, 1]> () u = Unsqueeze (x, a) m = Mish (u) y = ReduceMean <keepdims = 0> (m, a)",
    ),
    "rms norm": (23, "s = Constant <value = float[6] {1, 2, 3, 4, 5, 6}> () y = RMSNormalization (x, s)"),
    "attention": (23, "y = Attention (x, x, x)"),
    "branch": (
        16,
        "c = Constant <value = bool {1}> () y = If (c) <then_branch = a () => (float[N,3,6,6] t) {t = Tanh (x)}, "
        "else_branch = b () => (float[N,3,6,6] e) {e = Relu (x)}>",
    ),
}


def save_graph(path, opset, body):
    header = f'<ir_version: 10, opset_import: ["": {opset}]> g (float[N,3,6,6] x) => (float[N,C] scores)'
    onnx.save(parser.parse_model(f"{header} {{ {body} scores = Flatten (y) }}"), path)
    return path


@pytest.mark.parametrize("name", OPERATORS)
def test_an_operator_has_onnxruntimes_values_and_slopes(tmp_path, name):
    path, images = save_graph(tmp_path / "m.onnx", *OPERATORS[name]), to_floats(random_pixels(2, 6)).contiguous()
    session = onnxruntime.InferenceSession(path)
    (surrogate,) = robustsign.load_model(path).target.surrogates
    step = 1e-3 * torch.rand(images.shape, generator=torch.Generator().manual_seed(0))
    values, slopes = (
        surrogate(images),
        torch.autograd.functional.jacobian(surrogate, images).flatten(2) @ step.flatten(),
    )
    here, ahead, behind = (session.run(None, {"x": (images + k * step).numpy()})[0] for k in (0, 1, -1))
    np.testing.assert_allclose(values, here, atol=1e-5)
    np.testing.assert_allclose(slopes, (ahead - behind) / 2, atol=2e-5)


def test_a_wrong_copy_is_refused_though_its_softmax_agrees(tmp_path, monkeypatch):
    body = (
        "b = Constant <value = float[3,1,1] {1.5, 0, 0}> () e = Erf (x) p = GlobalAveragePool (e) z = Add (p, b) "
        "k = Constant <value = float {1000}> () m = Mul (z, k) y = Softmax <axis = 1> (m)"
    )
    path = save_graph(tmp_path / "m.onnx", 13, body)
    assert robustsign.load_model(path).target.surrogates
    monkeypatch.setattr(torch, "erf", torch.neg)
    monkeypatch.setattr("onnx2torch.node_converters.activations.OnnxErf.forward", lambda _, values: -values)
    model = robustsign.load_model(path)
    assert not model.target.surrogates and "scores otherwise" in model.card["notes"][0]


def ending_in(tmp_path, nodes, output_type=TensorProto.FLOAT, **constants):
    """The small CNN, whose logits `z` go through these nodes to `y`."""
    names = {"input_names": ["x"], "output_names": ["z"], "opset_version": 13}
    model = onnx.load(save_onnx(small_cnn(), tmp_path / "plain.onnx", torch.zeros(1, 3, 12, 12), **names))
    model.graph.node.extend(parser.parse_node(node) for node in nodes)
    model.graph.initializer.extend(numpy_helper.from_array(np.array(v), name) for name, v in constants.items())
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", output_type, [1, 3]))
    onnx.save(model, tmp_path / "ending.onnx")
    return tmp_path / "ending.onnx"


ENDINGS = {
    "quantised softmax": (["s = Mul (z, k)", "p = Softmax (s)", "y = QuantizeLinear (p, level)"], TensorProto.UINT8),
    "soft vote": (["s = Mul (z, k)", "t = Add (s, s)", "p = Softmax (s)", "q = Softmax (t)", "y = Mean (p, q)"],),
}


@pytest.mark.parametrize("name", ENDINGS)
def test_an_ending_that_hides_gradients_makes_no_model_look_robust(tmp_path, name):
    path, pixels = ending_in(tmp_path, *ENDINGS[name], k=np.float32(1e4), level=np.float32(1 / 256)), random_pixels(20)
    data = pixels, own_answers(small_cnn(), pixels)
    results = robustsign.evaluate([tmp_path / "plain.onnx", path], data, only="linf_worst", eps=2 / 255, effort=0.5)
    plain, ending = results.to_frame().query("condition == 'linf_worst'").itertuples()
    assert ending.status == "ok" and 0 < ending.correct <= plain.correct < 18


@pytest.mark.parametrize(
    ("scale", "zero", "flags"),
    [(1 / 255, -128, {}), (1 / 60, 3, {"mean": 0.5, "std": 0.25})],
    ids=["bytes", "normalised"],
)
def test_an_int8_input(tmp_path, scale, zero, flags):
    model = onnx.load(save_onnx(small_cnn(), tmp_path / "m.onnx", torch.zeros(1, 3, 12, 12), input_names=["real"]))
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("x", TensorProto.INT8, [1, 3, 12, 12]))
    model.graph.node.insert(0, parser.parse_node("real = DequantizeLinear (x, scale, zero)"))
    model.graph.initializer.append(numpy_helper.from_array(np.array(scale, np.float32), "scale"))
    model.graph.initializer.append(numpy_helper.from_array(np.array(zero, np.int8), "zero"))
    onnx.save(model, tmp_path / "m.onnx")
    opened, images = robustsign.load_model(tmp_path / "m.onnx", **flags), to_floats(random_pixels(5))
    real = (images - flags.get("mean", 0)) / flags.get("std", 1)
    torch.testing.assert_close(opened(images), small_cnn()(real), atol=0.02, rtol=0)
    assert gradient(opened.target.surrogates[0], images).any(1).all()


@pytest.mark.parametrize("place", ["node", "subgraph", "function"])
def test_a_rerun_sees_external_weights_wherever_the_graph_holds_them(tmp_path, place):
    weights = "w = Constant <value = float[3,3] {1, 0, 0, 0, 1, 0, 0, 0, 1}> ()"
    branch = f"g () => (float[3,3] w) {{{weights}}}"
    body = {
        "node": weights.replace("w =", "v ="),
        "subgraph": f"c = Constant <value = bool {{1}}> () v = If (c) <then_branch = {branch}, else_branch = {branch}>",
        "function": "v = own.weights ()",
    }[place]
    model = parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 16, "own": 1]> g (float[N,3,8,8] x) => (float[N,3] y) {{ {body} '
        "m = ReduceMean <axes = [2, 3], keepdims = 0> (x) y = MatMul (m, v) }"
        + (f'<domain: "own", opset_import: ["": 16]> weights () => (w) {{{weights}}}' if place == "function" else "")
    )
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    nodes += [inner for node in nodes for attribute in node.attribute for inner in attribute.g.node]
    for tensor in (node.attribute[0].t for node in nodes if node.attribute and len(node.attribute[0].t.dims) == 2):
        del tensor.float_data[:]
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value="weights.bin")
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    command = "attack", "--model", tmp_path / "m.onnx", "--data", class_folders(tmp_path / "data"), "--only", "clean"
    for matrix, correct in ((np.eye(3), 12), (np.roll(np.eye(3), 1, 0), 0)):
        matrix.astype(np.float32).tofile(tmp_path / "weights.bin")
        cli(*command, "--run", tmp_path / "run")
        assert figures(tmp_path / "run").correct.clean == correct
