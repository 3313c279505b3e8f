"""Classifies JPEG or PNG files through TF Serving's gRPC API. It needs `pip install tensorflow-serving-api`."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import grpc
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

AT_ONCE = 32  # images in a request; a server that batches refuses more than its max_batch_size


def _request(address: str, model: str, images: list[bytes], timeout: float) -> list[dict[str, Any]]:
    request = predict_pb2.PredictRequest()
    request.model_spec.name = model
    request.inputs["image_bytes"].CopyFrom(tf.make_tensor_proto(images))
    request.output_filter.extend(["labels", "scores"])
    with grpc.insecure_channel(address) as channel:
        outputs = prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict(request, timeout).outputs
    rows = zip(tf.make_ndarray(outputs["labels"]), tf.make_ndarray(outputs["scores"]), strict=True)
    return [{"labels": [label.decode() for label in labels], "scores": scores.tolist()} for labels, scores in rows]


def classify(address: str, model: str, images: list[bytes], timeout: float = 60) -> list[dict[str, Any]]:
    """The `labels` and `scores` of each image, or the `error` for which the server refused it."""
    found = []
    for part in (images[i : i + AT_ONCE] for i in range(0, len(images), AT_ONCE)):
        try:
            found += _request(address, model, part, timeout)
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.INVALID_ARGUMENT:
                raise
            if len(images) == 1:
                return [{"error": error.details()}]
            found += [classify(address, model, [image], timeout)[0] for image in part]  # one bad image fails all
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="+", type=Path)
    parser.add_argument("--address", default="localhost:8500")
    parser.add_argument("--model", default="resnet")
    args = parser.parse_args()
    try:
        predictions = classify(args.address, args.model, [path.read_bytes() for path in args.images])
    except grpc.RpcError as error:
        raise SystemExit(f"error: {error.code().name}: {error.details()}") from None
    except OSError as error:
        raise SystemExit(f"error: {error}") from None
    for path, found in zip(args.images, predictions, strict=True):
        if "error" in found:
            print(f"error: {path}: {found['error']}", file=sys.stderr)
        else:
            print(json.dumps({"path": str(path), "labels": found["labels"], "scores": found["scores"]}))
    sys.exit(any("error" in found for found in predictions))


if __name__ == "__main__":
    main()
