"""Prints MediaPipe's answers for one image: IMAGE MODEL... Run it without a network, since it reports usage."""

import json
import sys

import mediapipe
from mediapipe.tasks.python import vision

image = mediapipe.Image.create_from_file(sys.argv[1])
for model in sys.argv[2:]:
    with vision.ImageClassifier.create_from_model_path(model) as classifier:
        print(json.dumps({c.category_name: c.score for c in classifier.classify(image).classifications[0].categories}))
