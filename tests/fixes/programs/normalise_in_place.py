import numpy as np
import pandas as pd

rng = np.random.default_rng(0)
images = rng.integers(0, 256, (20, 8, 8), dtype=np.uint8)


def normalise(image):
    image = image.copy()
    image /= 255
    return image


events = pd.DataFrame({"user": [2**60 + 1, 2**60 + 3], "weight": [0.5, 1.5]})
totals = {}
for _, row in events.iterrows():
    totals[int(row["user"])] = row["weight"]
assert max(normalise(image).max() for image in images) <= 1
assert images.dtype == np.uint8 and totals
print("done")
