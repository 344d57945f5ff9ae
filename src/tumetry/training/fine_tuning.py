"""An existing model, trained or imported, as a network that goes on learning."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from tumetry.nets.model import Model
from tumetry.nets.torch_graph import GraphNetwork


class FineTuned(nn.Module):
    """`classes` lists the model's labels that each new class means. Its other labels stay, as background."""

    def __init__(self, model: Model, classes: Sequence[Sequence[int]], last_layer: bool) -> None:
        super().__init__()
        spec = model.spec
        self.graph, self.regions = GraphNetwork(model.weights()), bool(spec.region_order)
        self.head = (
            nn.Parameter(torch.tensor(np.load(model.head(), allow_pickle=False))) if spec.separate_head else None
        )
        outputs = list(spec.region_order or range(len(spec.labels) + 1))
        self.groups = [[n for n, label in enumerate(outputs) if label in labels] for labels in classes]
        self.rest = [n for n in range(len(outputs)) if not any(n in group for group in self.groups)]
        if last_layer:
            self.requires_grad_(False)
            for weights in self.graph.last_layer() if self.head is None else [self.head]:
                weights.requires_grad_(True)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        scores = self.graph(x)
        if self.head is not None:
            scores = nn.functional.conv3d(scores, self.head[:, :-1, None, None, None], self.head[:, -1])
        marked = [scores[:, group].logsumexp(dim=1) for group in self.groups]
        # A region's score is already against its own background.
        return torch.stack([0 * marked[0] if self.regions else scores[:, self.rest].logsumexp(dim=1), *marked], 1)

    def save(self, model: Model, fold: int) -> None:
        model.weights(fold).write_bytes(self.graph.to_onnx())
        if self.head is not None:
            np.save(model.head(fold), self.head.detach().numpy(), allow_pickle=False)
