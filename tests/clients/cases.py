"""What the drivers share. They run in the clients' own environment.

A case is a model's name, its `rows`, and the same as `tensors` of name, datatype and values. Every way to send it
gives the outputs as columns by name, or an error's text.
"""

import numpy as np
from tritonclient.utils import triton_to_np_dtype


def arrays(case):
    for name, datatype, values in case["tensors"]:
        yield name, datatype, np.array(values, triton_to_np_dtype(datatype))


def plain(array):
    return [value.decode() if isinstance(value, bytes) else value for value in array.tolist()]
