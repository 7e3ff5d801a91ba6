"""The stored intermediate results, from which an interrupted training script resumes."""

import pickle

from tj_skeleton.io.atomic import replace_atomically


def read_pickle(path):
    return pickle.loads(path.read_bytes())


def load_or_compute(path, compute):
    if not path.exists():
        with replace_atomically(path) as temporary_path:
            temporary_path.write_bytes(pickle.dumps(compute()))
    return read_pickle(path)
