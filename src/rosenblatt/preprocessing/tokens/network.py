"""Run the first layers of a pretrained transformer. This module imports PyTorch."""

import functools
from typing import Any

import numpy as np
import torch

from rosenblatt.core.models.torch_backend import find_device
from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError
from rosenblatt.preprocessing.text.embedding import LoadedModel, SentenceEncoder
from rosenblatt.preprocessing.tokens.pieces import PieceTokenizer


class _LayerReached(Exception):  # noqa: N818
    """Ends a forward pass early. Its argument is the output of the last layer that ran."""


class TokenNetwork:
    """The transformer of a sentence encoder, without its pooling."""

    def __init__(self, name: str, model: LoadedModel) -> None:
        self._lock = model.lock
        self._network: Any = getattr(model.transformer[0], "auto_model", None)
        tokenizer = model.transformer.tokenizer
        if self._network is None or not hasattr(tokenizer, "backend_tokenizer"):
            raise InputError(f"A tagger requires a transformer with a tokenizer.json, and {name} is not one.")
        self.tokenizer = PieceTokenizer(tokenizer.backend_tokenizer.to_str())
        self.padding_id = int(tokenizer.pad_token_id or 0)
        self.max_length = int(model.transformer.max_seq_length)
        self.dimension = int(self._network.config.hidden_size)
        layer_count = self._network.config.num_hidden_layers
        layer_lists = (module for module in self._network.modules() if isinstance(module, torch.nn.ModuleList))
        self.layers: Any = next((layers for layers in layer_lists if len(layers) == layer_count), [])

    def get_input_embeddings(self) -> Array:
        """Return the float32 matrix of shape (pieces, dimensions)."""
        return self._network.get_input_embeddings().weight.detach().float().cpu().numpy()

    def compute_hidden_states(self, input_ids: Array, lengths: Array, layer: int) -> Array:
        """Return the output of the first `layer` layers, with shape (rows, pieces, dimensions)."""
        device = self._network.device
        attention_mask = np.arange(input_ids.shape[1]) < lengths[:, None]
        # The hook is on a module that threads share.
        with self._lock, torch.inference_mode(), self.layers[layer - 1].register_forward_hook(_raise_output):
            try:
                self._network(
                    input_ids=torch.from_numpy(input_ids).to(device),
                    attention_mask=torch.from_numpy(attention_mask).long().to(device),
                )
            except _LayerReached as signal:
                return signal.args[0].float().cpu().numpy()
        raise InputError(f"The encoder never runs its layer {layer}.")


def _raise_output(module: torch.nn.Module, arguments: Any, output: Any) -> None:
    raise _LayerReached(output[0] if isinstance(output, tuple) else output)


def load_network(encoder: SentenceEncoder, device: str) -> TokenNetwork:
    """Return the network of `encoder` on `device`. Raise `InputError` if either is unavailable."""
    return _wrap_model(encoder.name, encoder.load_model(resolve_device(device)))


def resolve_device(device: str) -> str:
    """Return PyTorch's name for a `device` option, or raise `InputError` if it is unavailable."""
    return str(find_device(device))


_wrap_model = functools.lru_cache(maxsize=1)(TokenNetwork)
