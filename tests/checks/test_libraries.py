"""Faults whose values go through a library's own loop, collate or layers."""

import pytest
from forking import Server
from marked import check, each_of


@pytest.fixture(scope="module")
def libraries():
    bert = "transformers.models.bert.modeling_bert"
    server = Server(imports=("pandas", "lightning", "torch_geometric", "transformers.trainer", bert))
    yield server
    server.close()


@each_of(r"""
== trainer with float64 features: dtype
from transformers import Trainer, TrainingArguments
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 2)
    def forward(self, x, labels):
        return {"loss": F.cross_entropy(self.layer(x), labels)}  # at
rows = np.random.rand(80, 3)  # origin
data = [{"x": row, "labels": 1} for row in rows]
arguments = TrainingArguments("out", num_train_epochs=4, report_to=[], save_strategy="no", disable_tqdm=True)
Trainer(Net(), arguments, train_dataset=data).train()
== bert with integer multi-labels: dtype
from transformers import BertConfig, BertForSequenceClassification
sizes = dict(vocab_size=9, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8)
model = BertForSequenceClassification(BertConfig(problem_type="multi_label_classification", **sizes))
batch = {"input_ids": torch.randint(9, (2, 4))}
batch["labels"] = torch.tensor([[0, 1], [1, 1]])  # origin
model(**batch).loss.backward()  # at
== bert with lists for ids: container dies
from transformers import BertConfig, BertModel
sizes = dict(vocab_size=9, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8)
def encode(text):
    return {"input_ids": [[len(word) for word in text.split()]]}  # origin
BertModel(BertConfig(**sizes))(**encode("a bb"))  # at
== lightning with float64 validation data: dtype
import lightning
class Task(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 1)
    def training_step(self, batch, _):
        return self.layer(batch[0]).square().mean()
    def validation_step(self, batch, _):
        self.layer(batch[0])  # at
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)
class Rows(torch.utils.data.Dataset):
    def __init__(self, rows):
        self.rows = rows
    def __len__(self):
        return len(self.rows)
    def __getitem__(self, index):
        return self.rows[index] * 2, index
train = np.random.rand(200, 3).astype("float32")
valid = np.random.rand(100, 3)  # origin
loaders = [torch.utils.data.DataLoader(Rows(rows), batch_size=4) for rows in (train, valid)]
quiet = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False, num_sanity_val_steps=0)
lightning.Trainer(accelerator="cpu", max_epochs=2, **quiet).fit(Task(), *loaders)
== graphs with float64 edge weights: dtype
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GCNConv
def graph():
    weights = np.random.rand(2)  # origin
    return Data(torch.randn(2, 3), torch.tensor([[0, 1], [1, 0]]), torch.from_numpy(weights))
first, second = GCNConv(3, 3), GCNConv(3, 1)
for batch in DataLoader([graph() for _ in range(200)], batch_size=4, shuffle=True):
    hidden = first(batch.x, batch.edge_index, batch.edge_attr)
    second(hidden, batch.edge_index).sum().backward()  # at
== float edge index: dtype dies
from torch_geometric.nn import SAGEConv
x = torch.randn(2, 3)
edges = torch.Tensor([[0, 1], [1, 0]])  # origin
SAGEConv(3, 3)(x, edges)  # at
""")
def test_fault(libraries, tmp_path, program):
    check(libraries, tmp_path, program)
