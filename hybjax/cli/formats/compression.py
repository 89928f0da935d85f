"""The bytes of a file that may be compressed, or the only file of an archive."""

import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

import pyarrow as pa

DECOMPRESSION_ERRORS = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
)

_ARROW_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}


def _select_member(names: Iterable[str]) -> str:
    """Return an archive's only file name, ignoring the hidden files that macOS adds."""
    visible = [name for name in names if not PurePosixPath(name).name.startswith(".")]
    if len(visible) != 1:
        raise ValueError(f"the archive must hold one file, and it holds {visible}.")
    return visible[0]


def read_bytes(path: Path) -> bytes:
    """Return the content of ``path``, decompressed according to its suffix."""
    suffix = path.suffix.lower()
    if suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            names = (info.filename for info in archive.infolist() if not info.is_dir())
            return archive.read(_select_member(names))
    if ".tar" in (suffix, Path(path.stem).suffix.lower()):
        with tarfile.open(path) as tar:
            names = (info.name for info in tar if info.isfile())
            member = tar.extractfile(_select_member(names))
            assert member is not None  # it is a regular file
            return member.read()
    if suffix == ".xz":
        return lzma.decompress(path.read_bytes())
    with pa.input_stream(path.open("rb"), _ARROW_CODECS.get(suffix)) as stream:
        return stream.read()
