import torch
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import roc_auc_score
from torch import nn

texts = ["good fine great", "bad awful poor", "great film", "poor film"] * 5
labels = [1, 0, 1, 0] * 5
counts = CountVectorizer().fit_transform(texts).toarray()
torch.manual_seed(0)
model = nn.Linear(counts.shape[1], 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
for _ in range(20):
    logits = model(counts).squeeze(1)
    loss = nn.functional.binary_cross_entropy_with_logits(logits, torch.tensor(labels))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
auc = roc_auc_score(labels, logits.sigmoid())
assert auc == 1
print("done")
