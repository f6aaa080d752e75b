"""Trained models on real inputs, against LiteRT and ONNX Runtime. tools/check_models.py runs any others."""

import numpy as np
import pytest

import tvmnn as nn
from tests.peers import compare_with_peer, make_audio_input, run_litert, run_onnxruntime, write_qdq
from tests.support import run_python

MODELS = [
    "blazeface_short_fp16.tflite",
    "deeplabv3_dm05_513_uint8.tflite",
    "dilated_conv.tflite",
    "dtln_lstm_int8.tflite",
    "mnist_lstm_f32.tflite",
    "mobilenet_v2_224_int8.tflite",
    "ppocr_cls_mobilenet_v3_f32.onnx",
    "selfie_segmentation_fp16.tflite",
    "silero_vad_lstm_f32.onnx",
    "ssd_mobilenet_v1_uint8.tflite",
    "tiny_ad01_int8.tflite",
    "tiny_kws_hybrid.tflite",
    "tiny_kws_int8.tflite",
    "tiny_resnet8_f32.tflite",
    "tiny_resnet8_int8.tflite",
]


def assert_matches_peer(path, samples, backend="CpuAcc"):
    for metric, error, limit in compare_with_peer(path, samples, backend):
        assert error <= limit, metric


@pytest.mark.parametrize("name", MODELS)
def test_model(name, test_data):
    assert_matches_peer(test_data / "models" / name, test_data / "samples")


@pytest.mark.parametrize("name", ["tiny_resnet8_f32.tflite", "tiny_kws_int8.tflite", "dilated_conv.tflite"])
def test_model_on_cpu_ref(name, test_data):
    assert_matches_peer(test_data / "models" / name, test_data / "samples", "CpuRef")


def test_streaming_tflite_model(test_data):
    """Its state is in resource variables."""
    path, rng = test_data / "reported-models/micro_wake_word_int8.tflite", np.random.default_rng(0)
    model, frames = nn.load(path), rng.integers(-128, 128, (1, 3, 40), np.int8)
    for run_count in range(1, 40):
        expected = run_litert(path, [frames], run_count, reference=True)
        np.testing.assert_allclose(model.run(frames)[0].astype(int), expected[0], atol=1)


def test_branching_onnx_model(test_data):
    """At this length, the branch for 8 kHz is invalid."""
    path, rng = test_data / "reported-models/silero_vad_if_f32.onnx", np.random.default_rng(0)
    model, state = nn.load(path), np.zeros((2, 1, 128), np.float32)
    for samples in rng.normal(0, 0.3, (4, 1, 576)).astype(np.float32):
        expected = run_onnxruntime(path, [samples, state, np.array(16000)])
        probability, state = model.run(samples, state, np.array(16000))
        np.testing.assert_allclose(probability, expected[0], atol=1e-4)
        np.testing.assert_allclose(state, expected[1], atol=1e-4)
    with pytest.raises(nn.InvalidArgumentError, match="branch that is taken is invalid"):
        model.run(samples, state, np.array(8000))


def test_qdq_model(test_data, tmp_path):
    write_qdq(test_data / "models/yunet_n_320_f32.onnx", tmp_path / "yunet_qdq.onnx", test_data / "samples")
    assert_matches_peer(tmp_path / "yunet_qdq.onnx", test_data / "samples")


def test_mobilenet_classifies_photos(test_data):
    model = nn.load(test_data / "models/mobilenet_v2_224_int8.tflite")
    labels = (test_data / "samples/imagenet_labels.txt").read_text().splitlines()
    for photo, label in [("cat.bmp", "Egyptian cat"), ("parrot.jpg", "macaw"), ("hot_dog.jpg", "hotdog")]:
        (scores,) = model.run(nn.read_image(test_data / "samples" / photo, *model.inputs.values()))
        assert labels[scores.argmax()].startswith(label)


def test_classify_example():
    stdout = run_python("import runpy; runpy.run_path('examples/classify.py', run_name='__main__')")
    assert stdout.splitlines()[1].endswith(" cat")


def test_state_persists_until_reset(test_data):
    model = nn.load(test_data / "models/dtln_lstm_int8.tflite")
    x = make_audio_input(*model.inputs.values())
    (first,), (second,), _ = (model.run(x) for _ in range(3))
    assert not np.array_equal(first, second)
    model.reset_state()
    np.testing.assert_array_equal([model.run(x)[0], model.run(x)[0]], [first, second])


def test_float_input_is_normalized_by_metadata_only(test_data):
    photo = test_data / "samples/grace_hopper.bmp"
    (info,) = nn.load(test_data / "models/blazeface_short_fp16.tflite").inputs.values()
    assert info == nn.TensorInfo((1, 128, 128, 3), nn.DataType.FLOAT32)
    np.testing.assert_array_equal(nn.read_image(photo, info), nn.read_image(photo, info, 127.5, 1 / 127.5))
    with pytest.raises(nn.InvalidArgumentError, match="give mean and scale"):
        nn.read_image(photo, nn.TensorInfo(info.shape, info.data_type))
