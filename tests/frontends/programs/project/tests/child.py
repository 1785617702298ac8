import numpy as np

counts = np.ones(3).tolist()  # child
counts.astype(float).sum()
