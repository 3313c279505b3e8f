"""Stand-ins for TF Serving, which follow its documented protocol and its scheduler's rules for batches."""

import base64
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import tensorflow as tf

from tests.helpers import ROOT


class Refused(Exception):
    """INVALID_ARGUMENT, which REST calls 400."""


class Scheduler:
    """With batching, a request may not pass max_batch_size, and all requests of a batch get one status.

    `company` is the images of other clients, which join the next batch that has room.
    """

    def __init__(self, signature, compose_file):
        self.signature, self.company, self.limit = signature, [], None
        if "--enable_batching=true" in (ROOT / "export" / compose_file).read_text():
            config = (ROOT / "export/batching.config").read_text()
            self.limit = int(re.search(r"^max_batch_size { value: (\d+) }", config, re.MULTILINE)[1])

    def __call__(self, images):
        if self.limit and len(images) > self.limit:
            raise Refused(f"Task size {len(images)} is larger than maximum input batch size {self.limit}")
        joins = self.limit and len(images) + len(self.company) <= self.limit
        batch, self.company = ([*images, *self.company], []) if joins else (images, self.company)
        try:
            return {key: value[: len(images)] for key, value in self.signature(batch).items()}
        except tf.errors.InvalidArgumentError as error:
            raise Refused(error.message) from None


@contextmanager
def rest_server(scheduler):
    """Yields the client's flag."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.path == "/v1/models/resnet:predict"
            instances = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["instances"]
            try:
                out = scheduler([base64.b64decode(instance["b64"]) for instance in instances])
                rows = [{key: out[key][i].tolist() for key in out} for i in range(len(instances))]
                status, body = 200, {"predictions": rows}
            except Refused as error:
                status, body = 400, {"error": str(error)}
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body, default=bytes.decode).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"--url=http://127.0.0.1:{server.server_port}/v1/models/resnet"
        server.shutdown()


@contextmanager
def grpc_server(scheduler):
    import grpc
    from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

    class Servicer(prediction_service_pb2_grpc.PredictionServiceServicer):
        def Predict(self, request, context):
            assert request.model_spec.name == "resnet" and not request.model_spec.signature_name
            try:
                out = scheduler(list(tf.make_ndarray(request.inputs["image_bytes"])))
            except Refused as error:
                context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
            wanted = request.output_filter or out
            return predict_pb2.PredictResponse(outputs={key: tf.make_tensor_proto(out[key]) for key in wanted})

    server = grpc.server(ThreadPoolExecutor(1))
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(Servicer(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield f"--address=127.0.0.1:{port}"
    finally:
        server.stop(0)
