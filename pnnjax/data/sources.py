from pathlib import Path
from pnnjax.data.idx import read_idx_folder
from pnnjax.data.named import is_named_dataset, load_named


def read_dataset(settings):
    if is_named_dataset(settings.data):
        return load_named(settings.data, settings)
    return read_idx_folder(Path(settings.data))


def read_inputs(path, settings, names, width, base):
    raise NotImplementedError
