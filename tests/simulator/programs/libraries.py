"""Transformers and Lightning, unmodified, on one simulated GPU."""

import logging
import warnings

import harness
import torch

harness.install("cuda")

import lightning  # noqa: E402
import transformers  # noqa: E402
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments  # noqa: E402

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
for name in ("lightning.pytorch", "lightning.fabric", "accelerate"):
    logging.getLogger(name).setLevel(logging.ERROR)


def language_model():
    torch.manual_seed(0)
    sizes = {"vocab_size": 20, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    return LlamaForCausalLM(
        LlamaConfig(**sizes, num_attention_heads=2, num_key_value_heads=1, pad_token_id=0)
    )


def fit(resume=None, **options):
    rows = [{"input_ids": torch.arange(i, i + 6), "labels": torch.arange(i, i + 6)} for i in range(12)]
    settings = {"max_steps": 4, "save_steps": 2, "learning_rate": 0.01, "disable_tqdm": True, "report_to": []}
    arguments = TrainingArguments("out", per_device_train_batch_size=4, **settings, **options)
    trainer = Trainer(language_model(), arguments, train_dataset=rows, eval_dataset=rows)
    trainer.train(resume_from_checkpoint=resume)
    return trainer.model.device.type, trainer.evaluate()["eval_loss"]


def check_trainer():
    device, loss = fit()
    assert device == "cuda" and fit("out/checkpoint-2") == (device, loss)
    assert fit(use_cpu=True) == ("cpu", loss)


def check_trainer_in_mixed_precision():
    loss = fit()[1]
    for options in ({"fp16": True}, {"bf16": True, "tf32": True}):
        transformers.trainer.AcceleratorState._reset_state(True)
        # It starts 0.4 higher, and the gradient scaler skips a step.
        assert abs(fit(**options)[1] - loss) < 0.15


def check_generate():
    language_model().save_pretrained("model")
    results = []
    for device in ("cpu", "cuda"):
        model = LlamaForCausalLM.from_pretrained("model", device_map=device)
        prompt = torch.tensor([[0, 3, 4], [5, 6, 7]], device=device)
        torch.manual_seed(0)
        results.append(
            [
                model.generate(prompt, attention_mask=prompt != 0, max_new_tokens=5, **options).tolist()
                for options in ({}, {"do_sample": True, "top_p": 0.9}, {"num_beams": 2})
            ]
        )
    assert results[0] == results[1]
    model = LlamaForCausalLM.from_pretrained("model", device_map="auto", dtype=torch.float16)
    assert model.generate(prompt, max_new_tokens=2).is_cuda


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)

    def training_step(self, batch):
        assert batch.is_cuda
        loss = (self.layer(batch) - 1).square().mean()
        self.log("loss", loss, on_epoch=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def check_lightning():
    warnings.simplefilter("ignore")
    for precision in ("32-true", "16-mixed", "bf16-true"):
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = lightning.Trainer(accelerator="gpu", precision=precision, max_epochs=6, **quiet)
        trainer.fit(Regression(), torch.utils.data.DataLoader(torch.ones(16, 2), batch_size=4))
        assert trainer.callback_metrics["loss"] < 0.01
    assert Regression.load_from_checkpoint(trainer.checkpoint_callback.best_model_path).device.type == "cuda"


if __name__ == "__main__":
    harness.main(globals())
