"""`save` and `load`: safetensors files, with the nesting as JSON in their metadata."""

import errno
import json
import os
import shutil
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from fastad.common.devices import CPU
from fastad.common.dtypes import SUPPORTED, complex_dtype
from fastad.core.mode import mode
from fastad.core.tensor import Tensor, constant
from fastad.interop.nesting import flatten, unflatten

File = str | os.PathLike[str] | IO[bytes]

_VERSION = 2  # which only a file with complex arrays needs, so that older versions read the rest
_METADATA_KEY = "fastad"
_DTYPES = {
    "BOOL": "?", "F16": "<f2", "F32": "<f4", "F64": "<f8", "I8": "i1", "I16": "<i2", "I32": "<i4",
    "I64": "<i8", "U8": "u1", "U16": "<u2", "U32": "<u4", "U64": "<u8", "C64": "<c8",
}  # fmt: skip
_ZIP_OR_PICKLE = (b"PK\x03\x04", b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")


def save(obj: Any, f: File) -> None:
    """Write tensors, nested in any way among plain values, to a path or a binary file.

    Unlike torch's, the file is in the safetensors format and holds no pickle, so other objects are
    refused. A path gets the whole new file or keeps its old one.
    """
    import safetensors.numpy

    is_path = _is_path("save", f, "write")
    tree, arrays, complex_names = flatten(obj)
    if complex_names:
        tree = {"with_complex": [tree, complex_names]}
    contents = {
        "version": _VERSION if complex_names else 1,
        "crc32": _checksum(tree, arrays),
        "tree": tree,
    }
    data = safetensors.numpy.save(arrays, {_METADATA_KEY: json.dumps(contents)})
    if is_path:
        _replace(Path(os.fsdecode(f)), data)  # type: ignore[arg-type]
    else:
        while 0 < (written := f.write(data) or 0) < len(data):  # type: ignore[union-attr]
            data = data[written:]  # an unbuffered file may take only a part


def load(f: File, map_location: Any = None, *, weights_only: bool | None = None) -> Any:
    """The object that `save` wrote, or any other safetensors file as a dict of tensors.

    Unlike torch's, it refuses pickles and never runs code, whatever `weights_only` says.
    `map_location` is a device, a dict from saved devices to new ones, or a function of a CPU tensor
    and its saved device.
    """
    source: Any = f
    is_path = _is_path("load", f, "read")
    data = Path(os.fsdecode(source)).read_bytes() if is_path else source.read()
    label = repr(os.fsdecode(source)) if is_path else "the file"
    if isinstance(data, str):
        raise TypeError("load: the file must be opened in binary mode")
    arrays, metadata = _parsed(data, label)

    def tensor(name: str, device: str) -> Tensor:
        if (array := arrays[name]).dtype not in SUPPORTED:
            raise _unsupported(label, name, array.dtype)
        return _placed(constant(array), device, map_location)

    if _METADATA_KEY not in metadata:
        return {name: tensor(name, CPU) for name in arrays}
    tree = _checked_tree(metadata[_METADATA_KEY], arrays, label)
    if isinstance(tree, dict) and "with_complex" in tree:
        tree, complex_names = tree["with_complex"]
        for name in complex_names:
            arrays[name] = arrays[name].view(complex_dtype(arrays[name].dtype))[..., 0]
    return unflatten(tree, arrays, tensor)


def _is_path(operation: str, f: Any, file_method: str) -> bool:
    """Whether `f` is a path, rather than an open file. No tape can repeat a use of either."""
    if recorder := mode.recorder:
        recorder.refuse(f"it calls {operation} at {recorder.here()}", f"{operation} outside it")
    is_path = isinstance(f, str | bytes | os.PathLike)
    if not is_path and not hasattr(f, file_method):
        raise TypeError(f"{operation}: expected a path or a binary file, not {type(f).__name__}")
    return is_path


def _checksum(tree: Any, arrays: dict[str, np.ndarray]) -> int:
    layout = [[name, arrays[name].dtype.name, arrays[name].shape] for name in sorted(arrays)]
    total = zlib.crc32(json.dumps([tree, layout]).encode())
    for name in sorted(arrays):
        total = zlib.crc32(arrays[name].reshape(-1).data, total)
    return total


def _replace(path: Path, data: bytes) -> None:
    """Write beside the file that `path` leads to, and then rename."""
    exists = path.exists()
    if exists and not path.is_file():  # a device or a pipe must stay what it is
        path.write_bytes(data)
        return
    if exists and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    target = path.resolve()
    draft = target.parent.resolve(strict=True) / f".fastad-{os.urandom(8).hex()}.tmp"
    try:
        with draft.open("xb") as file:
            if exists:
                shutil.copymode(target, draft)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def _parsed(data: bytes, label: str) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """The arrays in the order of the file, and its metadata."""
    import safetensors

    try:
        entries = dict(safetensors.deserialize(data))
    except safetensors.SafetensorError as error:
        if data.startswith(_ZIP_OR_PICKLE) and data[8:10] != b'{"':
            raise ValueError(
                f"load: {label} is a pickle or a zip archive, as torch.save writes, and reading "
                "one could run code. Load it with torch, and write it with "
                "safetensors.torch.save_file"
            ) from None
        raise ValueError(f"load: {label} is damaged, or not a safetensors file: {error}") from None
    # The library gives metadata only for paths. It has checked the header by now.
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    metadata = header.pop("__metadata__", None) or {}
    return {name: _array(label, name, entries[name]) for name in header}, metadata


def _array(label: str, name: str, entry: dict[str, Any]) -> np.ndarray:
    dtype, data = entry["dtype"], entry["data"]
    if dtype == "BF16":  # the upper half of a float32
        flat = (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32)
    elif dtype == "BOOL":
        flat = np.frombuffer(data, np.uint8) != 0
    elif dtype in _DTYPES:
        flat = np.frombuffer(data, _DTYPES[dtype])
    else:
        raise _unsupported(label, name, dtype)
    return flat.reshape(entry["shape"])


def _unsupported(label: str, name: str, dtype: Any) -> TypeError:
    return TypeError(
        f"load: {name!r} in {label} has dtype {dtype}, which fastad lacks; convert it before saving"
    )


def _checked_tree(text: str, arrays: dict[str, np.ndarray], label: str) -> Any:
    try:
        contents = json.loads(text)
        is_newer = contents["version"] > _VERSION
        is_whole = is_newer or contents["crc32"] == _checksum(contents["tree"], arrays)
    except (ValueError, LookupError, TypeError, RecursionError):
        is_whole = False
    if not is_whole:
        raise ValueError(f"load: {label} is damaged: its contents do not match its checksum")
    if is_newer:
        raise ValueError(
            f"load: {label} has format version {contents['version']}, and this fastad reads up to "
            f"{_VERSION}; upgrade fastad"
        )
    return contents["tree"]


def _placed(tensor: Tensor, saved: str, map_location: Any) -> Tensor:
    if callable(map_location):
        return tensor.to(saved) if (chosen := map_location(tensor, saved)) is None else chosen
    if isinstance(map_location, Mapping):
        return tensor.to(device=map_location.get(saved, saved))
    return tensor.to(device=saved if map_location is None else map_location)
