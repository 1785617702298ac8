import torch


class Noisy(torch.nn.Linear):
    def forward(self, inputs):
        noise = torch.randn(inputs.shape)  # noise
        return super().forward(inputs + noise)
