import json

import numpy as np

rng = np.random.default_rng(0)
points = np.concatenate([rng.integers(0, 10, (20, 2)), rng.integers(50, 60, (21, 2))])


def cluster(points, start):
    centres = points[start].copy()
    members = np.zeros(len(points))
    for _ in range(5):
        for i, point in enumerate(points):
            members[i] = np.linalg.norm(centres - point, axis=1).argmin()
        for k in range(len(centres)):
            centres[k] = points[members == k].mean(axis=0)
    return centres, members


centres, members = cluster(points, [0, 30])
spread = np.abs(points - centres[members]).mean()
report = json.dumps({"sizes": [(members == k).sum() for k in range(2)], "spread": spread})
assert json.loads(report)["sizes"] == [20, 21]
assert np.allclose(centres[0], points[:20].mean(axis=0))
print("done")
