"""Classifies JPEG or PNG files through TF Serving's REST API. It needs the standard library alone."""

import argparse
import base64
import json
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any


def classify(url: str, images: list[bytes], timeout: float = 60) -> list[dict[str, Any]]:
    """The `labels`, `scores` and `probabilities` of each image."""
    body = json.dumps({"instances": [{"b64": base64.b64encode(image).decode()} for image in images]}).encode()
    request = urllib.request.Request(f"{url}:predict", body, {"Content-Type": "application/json"})
    with urllib.request.urlopen(request, timeout=timeout) as response:
        return list(json.load(response)["predictions"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="+", type=Path)
    parser.add_argument("--url", default="http://localhost:8501/v1/models/resnet")
    args = parser.parse_args()
    try:
        predictions = classify(args.url, [path.read_bytes() for path in args.images])
    except urllib.error.HTTPError as error:
        raise SystemExit(f"error: the server answered {error.code}: {error.read().decode(errors='replace')}") from None
    except OSError as error:
        raise SystemExit(f"error: {error}") from None
    for path, prediction in zip(args.images, predictions, strict=True):
        print(json.dumps({"path": str(path), "labels": prediction["labels"], "scores": prediction["scores"]}))


if __name__ == "__main__":
    main()
