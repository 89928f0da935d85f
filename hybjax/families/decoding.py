"""The parameters of ``LeastSquaresEncoding.decode_splits``, inside a family's state."""

import numpy as np

from hybjax.families.messages import State
from hybjax.space import Params

PREFIX = "decoder "


def store_decoder(params: Params) -> dict[str, np.ndarray]:
    """Return ``params`` as entries of a state."""
    return {PREFIX + name: np.array(value) for name, value in params.items()}


def get_decoder_params(state: State) -> Params:
    """Invert ``store_decoder``, leaving out the other entries of ``state``."""
    names = [name for name in state if name.startswith(PREFIX)]
    return {name.removeprefix(PREFIX): state[name].tolist() for name in names}
