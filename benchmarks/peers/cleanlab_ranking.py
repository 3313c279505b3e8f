"""Prints the images by falling doubt, in each of cleanlab's ways: cleanlab_ranking.py FEATURES.npz."""

import json
import sys

import numpy as np
from cleanlab import Datalab, rank
from sklearn import linear_model, model_selection, preprocessing

stored = np.load(sys.argv[1])
features, labels = stored["features"], stored["labels"]
scaled = preprocessing.scale(features, with_std=False)
scaled /= np.sqrt(np.square(scaled).sum(1).mean())
search = model_selection.GridSearchCV(
    linear_model.LogisticRegression(max_iter=300), {"C": [1, 3, 10, 30]}, scoring="neg_log_loss"
).fit(scaled, labels)
probabilities = model_selection.cross_val_predict(search.best_estimator_, scaled, labels, method="predict_proba")
scores = {
    method: rank.get_label_quality_scores(labels, probabilities, method=method)
    for method in ("self_confidence", "normalized_margin")
}
lab = Datalab({"label": labels}, label_name="label")
lab.find_issues(features=features, issue_types={"label": {}})
scores["Datalab on the features"] = lab.get_issues("label")["label_score"].to_numpy()
print(json.dumps({way: np.argsort(found).tolist() for way, found in scores.items()}))
