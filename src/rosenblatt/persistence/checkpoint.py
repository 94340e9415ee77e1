"""Save the training state after each epoch, so that an interrupted run resumes and reaches the same result."""

import json
import os
from collections.abc import Callable
from contextlib import suppress

from rosenblatt.core.config import SolverConfig
from rosenblatt.core.data.serialization import (
    add_key_prefix,
    extract_by_prefix,
    get_checked_array,
    pack_records,
    unpack_records,
)
from rosenblatt.core.solvers.primal.state import PrimalState
from rosenblatt.core.solvers.stopping import EPOCH_DTYPE, TrainingHistory
from rosenblatt.errors import InputError
from rosenblatt.io import output_kinds
from rosenblatt.parameters import SearchParameters
from rosenblatt.persistence.container import FORMAT_VERSION, read_container, write_container
from rosenblatt.persistence.model_file import pack_config
from rosenblatt.stored_keys import EPOCH_KEYS, STOPPING_KEYS


def get_checkpoint_paths(path: str) -> tuple[str, str]:
    """Return the checkpoint paths of the run on raw columns, which is `path`, and of the run on scaled columns."""
    return path, f"{path}.scaled"


class CheckpointFile:
    """A `Checkpoint` in a file, which is valid only for the same data, configuration and format version."""

    def __init__(
        self,
        path: str,
        config: SolverConfig | SearchParameters,
        data_checksums: list[int],
        on_note: Callable[[str], None],
    ) -> None:
        self._path = path
        self._config = config
        self._data_checksums = data_checksums
        self._on_note = on_note
        header = {"checkpoint": data_checksums, "settings": pack_config(config), "version": FORMAT_VERSION}
        # The round trip through JSON makes the header comparable with one that is read from a file.
        self._header = json.loads(json.dumps(header))

    def derive_scaled_checkpoint(self) -> CheckpointFile:
        """Return a separate checkpoint for a later run on standardised columns."""
        _, scaled_path = get_checkpoint_paths(self._path)
        return CheckpointFile(scaled_path, self._config, self._data_checksums, self._on_note)

    def remove(self) -> None:
        """Delete this file and that of the scaled checkpoint, if they exist."""
        for path in get_checkpoint_paths(self._path):
            with suppress(FileNotFoundError):
                os.remove(path)

    def restore(self, state: PrimalState, history: TrainingHistory) -> None:
        """Load the file into `state` and `history`. Do nothing if it is missing or empty."""
        if not os.path.exists(self._path) or os.path.getsize(self._path) == 0:
            return
        header, arrays = read_container(self._path)
        if any(header.get(key) != expected for key, expected in self._header.items()):
            raise InputError(
                f"{self._path} is not a checkpoint of this data and these options. "
                "Delete it, or pass another path as `checkpoint=`."
            )
        state.load_stored_arrays(extract_by_prefix("state", arrays))
        history.stopping_state = unpack_records(arrays, "stopping", history.stopping_state.dtype, STOPPING_KEYS)
        history.epoch_log = unpack_records(arrays, "passes", EPOCH_DTYPE, EPOCH_KEYS)
        history.recent_weights = get_checked_array(arrays, "recent_weights", float, *history.recent_weights.shape)
        if history.stopping_state.shape != (1,) or not 0 < history.n_iter == len(history.epoch_log):
            raise InputError(f"{self._path} is not a valid checkpoint.")
        self._on_note(f"Resuming from {self._path} after pass {history.n_iter:,}.")

    def save(self, state: PrimalState, history: TrainingHistory) -> None:
        """Replace the file with `state` and `history`, at the end of an epoch."""
        arrays = add_key_prefix("state", state.to_arrays())
        arrays["recent_weights"] = history.recent_weights
        arrays |= pack_records("stopping", history.stopping_state, STOPPING_KEYS)
        arrays |= pack_records("passes", history.epoch_log[: history.n_iter], EPOCH_KEYS)
        write_container(self._path, self._header, arrays, output_kinds.CHECKPOINT_OUTPUT)
