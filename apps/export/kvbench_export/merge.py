"""Merges a LoRA adapter into its base model's weights, as PEFT's merge_and_unload() does."""

from functools import partial

from torch import Tensor

from .adapter import ADAPTER_WEIGHTS, Adapter
from .errors import ModelError
from .stored import EMBEDDING, FLOAT_TYPES, HEAD, Stored, Tensors, take
from .unused import is_spare

# The endings of the names of A and B, and whether the weight is the transpose of their product.
_FACTORS = (
    (".lora_A.weight", ".lora_B.weight", False),
    (".lora_embedding_A", ".lora_embedding_B", True),
)


def _merged(base: Stored, down: Stored, up: Stored, scale: float, transposed: bool) -> Tensor:
    left, right = up.load().float(), down.load().float()
    if transposed:
        left, right = right.T, left.T
    weight = base.load()
    return weight.float().addmm(left, right, alpha=scale).to(weight.dtype)


def merge(tensors: Tensors, changes: Tensors, adapter: Adapter) -> None:
    """Applies `changes`, which are the adapter's tensors under the names of the base's modules."""
    changes = {name: stored for name, stored in changes.items() if not is_spare(name)}
    if not changes:
        raise ModelError(f"{ADAPTER_WEIGHTS} has no tensor for the text model")
    # An adapter changes an embedding or an output head alone, even where the two are tied.
    ends = tuple(name.removesuffix("weight") for name in (EMBEDDING, HEAD))
    if EMBEDDING in tensors and any(name.startswith(ends) for name in changes):
        tensors.setdefault(HEAD, tensors[EMBEDDING])

    def require_in_base(name: str) -> None:
        if name not in tensors:
            raise ModelError(f"the adapter changes the tensor {name}, which its base model lacks")

    # Modules that were trained whole take the place of the base's.
    for name in [name for name in changes if ".lora_" not in name]:
        require_in_base(target := name.replace(".base_layer.", "."))
        tensors[target] = changes.pop(name)
    for first, second, transposed in _FACTORS:
        for module in [name.removesuffix(first) for name in changes if name.endswith(first)]:
            require_in_base(target := f"{module}.weight")
            base = take(tensors, target, FLOAT_TYPES)
            down, up = (take(changes, module + end, FLOAT_TYPES) for end in (first, second))
            sides = base.shape[::-1] if transposed else base.shape
            if [up.shape, down.shape] != [[sides[0], adapter.rank], [adapter.rank, *sides[1:]]]:
                raise ModelError(
                    f"the adapter's factors of {module} are {up.shape} and {down.shape},"
                    f" which do not fit r = {adapter.rank} and the base's {base.shape}"
                )
            load = partial(_merged, base, down, up, adapter.scale, transposed)
            tensors[target] = Stored(base.dtype, base.shape, load)
    if changes:
        raise ModelError(
            f"the adapter's tensor {min(changes)} is not one of a pair of LoRA factors"
        )
