"""Converts the weights of a learned press, from a file, the hub or a URL, to safetensors."""

import io
import json
import re
import tempfile
from http.client import HTTPException, InvalidURL
from pathlib import Path, PurePosixPath
from string import punctuation
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import quote, unquote, urlsplit
from urllib.request import Request, urlopen

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load, save

from .errors import ModelError, OutputError, TransferError, blame, broke_off, one_line
from .hub import TRANSIENT_STATUSES, download_files

Tensors = dict[str, NDArray[np.float32]]

_SETTINGS = "config.json"  # beside DuoAttention's table
_ENDINGS = (".safetensors", ".pt", ".npy", ".tsv")
_CENTRES = ("q_mean_real", "q_mean_imag", "q_abs_mean")  # TriAttention's statistics of one head


def convert(source: str, member: str, output: Path) -> None:
    """`member` is the file to take, unless `source` itself names one.

    If `output` ends in .pt, TriAttention's statistics are converted to their authors' format.
    """
    try:
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=output.parent) as name:
            scratch = Path(name)
            file = _locate(source, member, scratch)
            with blame(f"cannot read it as a {file.suffix} file"):
                _refuse_placeholder(file)
                content = file.read_bytes() if file.suffix == ".safetensors" else save(_read(file))
                if output.suffix == ".pt":
                    content = _centres_by_head(load(content))
            (scratch / "converted").write_bytes(content)
            (scratch / "converted").replace(output)
    except OSError as error:
        raise OutputError(f"{output}: cannot write: {one_line(error)}") from error


def _locate(source: str, member: str, scratch: Path) -> Path:
    if source.startswith(("http://", "https://")):
        return _fetch(source, member, scratch)
    if Path(source).is_file():
        return Path(source)
    if not member:
        raise ModelError("this press needs the path or address of one file")
    return download_files(source, [_SETTINGS, member] if member.endswith(".tsv") else [member])[-1]


def _fetch(address: str, member: str, scratch: Path) -> Path:
    """The address is of a file or of its folder. Its query, such as ?download=true, is kept."""
    with blame("it is not a valid address"):
        parts = urlsplit(address)
    path = parts.path
    if member and not path.endswith(_ENDINGS):
        path = f"{path.rstrip('/')}/{member}"
    file = _get(parts._replace(path=path).geturl(), scratch)
    if file.suffix == ".tsv":
        _get(parts._replace(path=f"{path.rpartition('/')[0]}/{_SETTINGS}").geturl(), scratch)
    return file


def _name_in(address: str) -> str:
    return PurePosixPath(unquote(urlsplit(address).path)).name


def _get(address: str, folder: Path) -> Path:
    name = _name_in(address)
    # Only blanks and letters beyond ASCII are escaped here, so that a signed query stays valid.
    request = Request(quote(address, safe=punctuation), headers={"User-Agent": "kvbench"})
    try:
        with urlopen(request, timeout=60) as response:
            content = response.read()
            # An address such as /download?id=7 leaves it to the server to name the file.
            names = [name, response.headers.get_filename(""), _name_in(response.url)]
    except HTTPError as error:
        kind = TransferError if error.code in TRANSIENT_STATUSES else ModelError
        raise kind(f"cannot download {name}: HTTP status {error.code}") from error
    except (URLError, InvalidURL, ValueError) as error:
        raise ModelError(f"cannot download {name}: {one_line(error)}") from error
    except (OSError, HTTPException) as error:
        raise broke_off(error) from error
    for candidate in names:
        if candidate == _SETTINGS or candidate.endswith(_ENDINGS):
            file = folder / PurePosixPath(candidate).name
            file.write_bytes(content)
            return file
    raise ModelError(f"this press needs the address of one file that ends in {', '.join(_ENDINGS)}")


def _refuse_placeholder(file: Path) -> None:
    """Hosting sites often serve a web page or a Git LFS pointer in place of the file itself."""
    with file.open("rb") as content:
        start = content.read(64).lstrip().lower()
    if start.startswith((b"<!doctype html", b"<html")):
        raise ModelError('it is a web page; give the address behind its "raw" or "download" link')
    if start.startswith(b"version https://git-lfs"):
        raise ModelError("it is a Git LFS pointer; get the file itself, as with `git lfs pull`")


def _read(file: Path) -> Tensors:
    match file.suffix:
        case ".npy":
            return {"table": np.load(file, allow_pickle=False).astype(np.float32, order="C")}
        case ".tsv":
            return _read_head_scores(file)
        case ".pt":
            return _read_torch_file(file)
    raise ModelError("its name must end in .safetensors, .pt, .npy or .tsv")


def _read_head_scores(file: Path) -> Tensors:
    tensors = {"table": np.loadtxt(file, np.float32, ndmin=2, encoding="utf-8-sig")}
    with blame(f"cannot read its {_SETTINGS}"):
        settings = dict(json.loads(file.with_name(_SETTINGS).read_bytes()))
    for key in ("sink_size", "recent_size"):
        size = settings.get(key)
        if not isinstance(size, int) or not 0 <= size < 2**24:
            raise ModelError(f"its {_SETTINGS} needs {key}, a count of tokens")
        tensors[key] = np.array(size, np.float32)
    return tensors


def _read_torch_file(file: Path) -> Tensors:
    import torch

    # Fast KVzip's files hold NumPy arrays beside the gates. Loading them runs no code.
    rebuild = np.empty(0).__reduce__()[0]
    arrays = [rebuild, (rebuild, "numpy.core.multiarray._reconstruct"), np.ndarray, np.dtype]
    arrays += [np.dtypes.Float32DType, np.dtypes.Float64DType]
    with torch.serialization.safe_globals(arrays):  # type: ignore[arg-type]
        content = torch.load(file, map_location="cpu", weights_only=True)
    if isinstance(content, dict) and "stats" in content:
        return _stacked_centres(content["stats"])
    if not isinstance(content, dict) or "module" not in content:
        raise ModelError('it has neither Fast KVzip\'s "module" nor TriAttention\'s "stats"')
    return {
        f"layers.{index}.{name}": weight.detach().float().contiguous().numpy()
        for index, gate in enumerate(content["module"])
        for name, weight in gate.items()
    }


def _stacked_centres(stats: dict[str, Any]) -> Tensors:
    """Gives each statistic as one tensor [layers, query heads, head_dim / 2]."""
    by_place = {}
    for name, centres in stats.items():
        if not (match := re.fullmatch(r"layer(\d+)_head(\d+)", name)):
            raise ModelError(f'its "stats" has {name!r}, which is no name such as layer03_head07')
        by_place[int(match[1]), int(match[2])] = centres
    layers, heads = (1 + max((place[i] for place in by_place), default=0) for i in (0, 1))
    if len(by_place) != layers * heads:
        raise ModelError(f"it covers only {len(by_place)} of {layers} layers x {heads} heads")
    in_order = [by_place[place] for place in sorted(by_place)]
    return {
        name: np.stack([head[name].float().numpy() for head in in_order]).reshape(layers, heads, -1)
        for name in _CENTRES
    }


def _centres_by_head(tensors: Tensors) -> bytes:
    import torch

    layers, heads, pairs = tensors[_CENTRES[0]].shape
    places = [[layer, head] for layer in range(layers) for head in range(heads)]
    stats = {
        f"layer{layer:02}_head{head:02}": {
            name: torch.tensor(tensors[name][layer, head]) for name in _CENTRES
        }
        for layer, head in places
    }
    metadata = {"rope_style": "half", "sampled_heads": places, "head_dim": 2 * pairs}
    content = io.BytesIO()
    torch.save({"metadata": metadata, "stats": stats}, content)
    return content.getvalue()
