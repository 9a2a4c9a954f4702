"""Building an original in transformers from a user's weights."""

from ttport.common.kinds import TorchModule
from ttport.common.weights import Weights
from ttport.rules.errors import BadInputError


def from_weights(model_class: type[TorchModule], config: object, weights: Weights) -> TorchModule:
    """In float32, for inference. Left to itself, transformers would fill whatever is missing with random values."""
    import torch

    state = {name: torch.tensor(array) for name, array in weights.items()}
    model, loading = model_class.from_pretrained(
        None,
        config=config,
        state_dict=state,
        dtype=torch.float32,
        output_loading_info=True,
        ignore_mismatched_sizes=True,
    )
    unfilled = sorted([*loading["missing_keys"], *(name for name, *_ in loading["mismatched_keys"])])
    if unfilled := [name for name in unfilled if not name.endswith("mask_token")]:  # only training uses that
        raise BadInputError(f"{weights.source} does not fit its config: the original finds no {unfilled[0]} in it")
    return model.eval()
