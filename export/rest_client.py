"""Classifies JPEG or PNG files through TF Serving's REST API. It needs the standard library alone."""

import argparse
import base64
import json
import sys
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any

AT_ONCE = 32  # images in a request; a server that batches refuses more than its max_batch_size


def _request(url: str, images: list[bytes], timeout: float) -> list[dict[str, Any]]:
    body = json.dumps({"instances": [{"b64": base64.b64encode(image).decode()} for image in images]}).encode()
    request = urllib.request.Request(f"{url}:predict", body, {"Content-Type": "application/json"})
    with urllib.request.urlopen(request, timeout=timeout) as response:
        return list(json.load(response)["predictions"])


def classify(url: str, images: list[bytes], timeout: float = 60) -> list[dict[str, Any]]:
    """The `labels`, `scores` and `probabilities` of each image, or the `error` for which the server refused it."""
    found = []
    for part in (images[i : i + AT_ONCE] for i in range(0, len(images), AT_ONCE)):
        try:
            found += _request(url, part, timeout)
        except urllib.error.HTTPError as error:
            if error.code != 400:
                raise
            if len(images) == 1:
                return [{"error": error.read().decode(errors="replace")}]
            found += [classify(url, [image], timeout)[0] for image in part]  # one bad image fails all beside it
    return found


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
    for path, found in zip(args.images, predictions, strict=True):
        if "error" in found:
            print(f"error: {path}: {found['error']}", file=sys.stderr)
        else:
            print(json.dumps({"path": str(path), "labels": found["labels"], "scores": found["scores"]}))
    sys.exit(any("error" in found for found in predictions))


if __name__ == "__main__":
    main()
