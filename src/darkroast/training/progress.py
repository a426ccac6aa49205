"""Where a run stands: with the weights and history, all that exact resuming needs."""

import uuid
from dataclasses import dataclass, field

from torch import Tensor

from darkroast.training.recipe import Recipe


@dataclass
class Progress:
    seed: int
    run: str = field(default_factory=lambda: uuid.uuid4().hex)  # kept through every resume
    launch: str = ""  # of the ranks that reached this point; restarted, they go on from it
    iteration: int = 0
    batch_number: int = 0  # of the next batch; a skipped step uses batches but is no iteration
    parts: int = 1  # that a batch is split into, to fit in memory
    rate_scale: float = 1.0  # lowered at each rollback
    rollbacks: int = 0
    first_loss: float | None = None
    skips: int = 0  # in a row
    steps_at_cap: int = 0
    best_score: float | None = None


def live_tensors(recipe: Recipe) -> dict[str, Tensor]:
    """Return every tensor that training changes. Writing to one changes the run."""
    network = recipe.network
    named = dict((*network.named_parameters(), *network.named_buffers()))
    learnt = network.state_dict().keys()  # less what the definition gives, such as anchors
    tensors = {f"network.{name}": tensor for name, tensor in named.items() if name in learnt}
    for depth, history in enumerate(recipe.rule.history):
        tensors |= {f"history.{depth}.{index}": tensor for index, tensor in enumerate(history)}
    tensors |= {f"recipe.{name}": tensor for name, tensor in recipe.state().items()}
    return {name: tensor.detach() for name, tensor in tensors.items()}
