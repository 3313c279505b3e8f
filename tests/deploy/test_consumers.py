"""The exports as others read them. The servers here are stand-ins that follow TF Serving's documented protocol."""

import base64
import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
import tensorflow as tf

from keras_resnet import predict
from keras_resnet.inference.serving_loader import load_signatures
from tests.helpers import ROOT, SCRIPTS, encode, execute, other_python, picture, python, write

EXPORT = ROOT / "export"


@pytest.fixture(scope="module")
def signatures(exported):
    return load_signatures(exported / "saved_model" / "1")


@pytest.fixture
def photo(tmp_path):
    return write(tmp_path / "photo.jpg", encode(picture(3, (70, 50)), orientation=8))


def assert_prints_the_runs_answer(output, run, photo):
    found, (expected,) = json.loads(output), predict(run, photo)
    assert found["labels"] == expected.labels
    np.testing.assert_allclose(found["scores"], expected.scores, atol=2e-3)


def test_rest_client(signatures, run, photo):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.path == "/v1/models/resnet:predict"
            instances = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["instances"]
            try:
                out = signatures["serving_default"]([base64.b64decode(instance["b64"]) for instance in instances])
                status, body = (
                    200,
                    {"predictions": [{key: out[key][i].tolist() for key in out} for i in range(len(instances))]},
                )
            except tf.errors.InvalidArgumentError as error:
                status, body = 400, {"error": error.message}
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body, default=bytes.decode).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        client = (
            sys.executable,
            EXPORT / "rest_client.py",
            f"--url=http://127.0.0.1:{server.server_port}/v1/models/resnet",
        )
        good, bad = execute(*client, photo), execute(*client, __file__, check=False)
        server.shutdown()
    assert_prints_the_runs_answer(good.stdout, run, photo)
    assert bad.returncode == 1 and "must be a JPEG or a PNG" in bad.stderr


def serving_module(name):
    return pytest.importorskip(
        f"tensorflow_serving.{name}", reason="tensorflow-serving-api is missing; .ci/run installs it"
    )


def test_grpc_client(signatures, run, photo):
    import grpc

    service, messages = serving_module("apis.prediction_service_pb2_grpc"), serving_module("apis.predict_pb2")

    class Servicer(service.PredictionServiceServicer):
        def Predict(self, request, context):
            assert request.model_spec.name == "resnet"
            out = signatures[request.model_spec.signature_name or "serving_default"](
                tf.make_ndarray(request.inputs["image_bytes"])
            )
            return messages.PredictResponse(
                outputs={key: tf.make_tensor_proto(out[key]) for key in request.output_filter or out}
            )

    server = grpc.server(ThreadPoolExecutor(1))
    service.add_PredictionServiceServicer_to_server(Servicer(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        output = execute(sys.executable, EXPORT / "grpc_client.py", f"--address=127.0.0.1:{port}", photo).stdout
    finally:
        server.stop(0)
    assert_prints_the_runs_answer(output, run, photo)


def test_warm_up_requests_parse_and_run(signatures, exported):
    logs = serving_module("apis.prediction_log_pb2")
    records = tf.data.TFRecordDataset(str(exported / "saved_model/1/assets.extra/tf_serving_warmup_requests"))
    requests = [logs.PredictionLog.FromString(record.numpy()).predict_log.request for record in records]
    assert [request.model_spec.signature_name for request in requests] == ["serving_default", "pixels"]
    for request in requests:
        signature = signatures[request.model_spec.signature_name]
        (name,) = signature.definition.inputs
        assert signature(tf.make_ndarray(request.inputs[name]))["probabilities"].shape == (1, 3)


def test_model_config_parses_and_matches_the_compose_file():
    from google.protobuf import text_format

    parsed = text_format.Parse(
        (EXPORT / "models.config").read_text(), serving_module("config.model_server_config_pb2").ModelServerConfig()
    )
    assert f"/saved_model:{parsed.model_config_list.config[0].base_path}:ro" in (EXPORT / "compose.yaml").read_text()


def test_the_servers_older_tensorflow_loads_it(exported, signatures, photo):
    output = execute(
        other_python("TF220_PYTHON"), SCRIPTS / "load_like_the_server.py", exported / "saved_model/1", photo
    ).stdout
    version, probabilities = json.loads(output)
    assert version.startswith("2.20.")
    np.testing.assert_allclose(
        probabilities, signatures["serving_default"]([photo.read_bytes()])["probabilities"][0], atol=1e-4
    )


def test_on_device_example_needs_neither_tensorflow_nor_the_package(exported, run, photo):
    code = f"import runpy; runpy.run_path({str(EXPORT / 'on_device.py')!r}, run_name='__main__')"
    output = python(code, exported / "tflite/float32.tflite", photo, without=["tensorflow", "keras", "keras_resnet"])
    assert_prints_the_runs_answer(output, run, photo)


def test_mediapipe_classifies_with_each_file(exported, run, tmp_path):
    photo = write(tmp_path / "square.png", encode(picture(5, (24, 24), (60, 150, 110), 20), "PNG"))
    models = sorted((exported / "tflite").iterdir())
    output = execute(
        "unshare", "-n", other_python("MEDIAPIPE_PYTHON"), SCRIPTS / "classify_with_mediapipe.py", photo, *models
    ).stdout
    (expected,) = predict(run, photo)
    answers = [[json.loads(line)[label] for label in expected.labels] for line in output.splitlines()]
    np.testing.assert_allclose(answers, [expected.scores] * 3, atol=0.05)
