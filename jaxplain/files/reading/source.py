"""From a path or standard input to bytes, and from bytes to lines."""

import gzip
import io
import shutil
import sys
import tempfile
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property, partial
from itertools import filterfalse
from pathlib import Path
from typing import Any

from jaxplain.errors import JaxplainError, summary, warn
from jaxplain.files.escaping import SURROGATE
from jaxplain.files.reading.table import fault
from jaxplain.limits import MOST_GZIP_RATIO, MOST_LINE_CHARACTERS

_HEAD_BYTES, _SAMPLE_BYTES = 1024, 200_000
# Left to choose from all that it knows, chardet takes many Western files for rare code pages.
_ENCODINGS = (
    "ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252", "mac-roman", "cp1250",
    "cp1251", "koi8-r", "cp1253", "cp1254", "cp1255", "cp1256", "gb18030", "big5hkscs", "cp932", "cp949",
)  # fmt: skip
_LEAD = {"cp1252": 0.03}  # a short file says too little against the commonest code page
_FAINT = 0.005  # UTF-8 with a damaged byte gets less confidence than this


class Source:
    """A file that can be read many times. Standard input and pipes are copied to a temporary one."""

    def __init__(self, path: Path | None, encoding: str | None) -> None:
        self.name = "standard input" if path is None else str(path)
        self.suffix = "" if path is None else Path(path.name.lower().removesuffix(".gz")).suffix
        self.folder = None if path is None else path.parent
        self._path, self._given_encoding, self._compressed = path or Path(), encoding, False
        if not self._path.is_file():
            with self._open(sys.stdin.buffer if path is None else None) as stream:
                self._spool(stream)
        self._compressed = self.head(2) == b"\x1f\x8b"
        with self._open() as stream:
            most = MOST_GZIP_RATIO * max(self._path.stat().st_size, 500_000)
            if self._compressed and stream.seek(most) == most:
                raise JaxplainError(
                    f"{self.name} unpacks to over {MOST_GZIP_RATIO} times its size. Unpack it first."
                )

    def head(self, size: int) -> bytes:
        with self._open() as stream:
            return stream.read(size)

    def unpacked(self) -> Path:
        """A path for the libraries that seek."""
        if self._compressed:
            with self._open() as stream:
                self._spool(stream)
        return self._path

    def lines(self, most: int = MOST_LINE_CHARACTERS) -> Iterator[str]:
        """Every line, with "\\n" for whichever line ending it has."""
        with self._open() as stream, io.TextIOWrapper(stream, self.encoding, "surrogateescape") as text:
            for number, line in enumerate(iter(partial(text.readline, most + 1), ""), 1):
                if len(line) > most and not line.endswith("\n"):
                    reason = f"longer than the limit of {most:,} characters. Put each text on its own line."
                    raise fault(self.name, "line", number, reason)
                if not line.isascii() and SURROGATE.search(line):
                    reason = (
                        f"not valid {self.encoding}. Mend the line, or name the encoding with --encoding."
                    )
                    raise fault(self.name, "line", number, reason)
                yield line.lstrip("\ufeff")  # joined files have a byte-order mark on later lines too

    @cached_property
    def encoding(self) -> str:
        if self._given_encoding is not None:
            return self._given_encoding
        from chardet import detect_all  # late, since most commands read no file

        # Past the start only lines beyond ASCII count, so that a first accent is seen however late it comes.
        with self._open() as stream:
            sample = bytearray(stream.read(_HEAD_BYTES) + stream.readline(_SAMPLE_BYTES))
            lines = filterfalse(bytes.isascii, iter(partial(stream.readline, _SAMPLE_BYTES), b""))
            while len(sample) <= _SAMPLE_BYTES and (line := next(lines, None)):
                sample += line
        guesses = detect_all(sample, ignore_threshold=True, include_encodings=_ENCODINGS, compat_names=False)
        lead = _LEAD if len(sample) < _HEAD_BYTES else {}
        taken = max(guesses, key=lambda own: own["confidence"] + lead.get(own["encoding"] or "", 0))
        if (name := taken["encoding"]) is None:
            problem = f"{self.name} does not look like text ({taken['mime_type']})"
            raise JaxplainError(f"{problem}. Save it as UTF-8 CSV or xlsx, or name its --encoding.")
        if (rival := guesses[0]["encoding"] if taken["confidence"] >= _FAINT else "utf-8") != name:
            warn(
                f"{self.name} is read as {name}, and could be {rival}. If accents look wrong, name its --encoding."
            )
        return name

    @contextmanager
    def _open(self, given: Any = None) -> Iterator[Any]:
        try:
            with (
                nullcontext(given)
                if given
                else (gzip.open if self._compressed else open)(self._path, "rb") as stream
            ):
                yield stream
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise JaxplainError(f"{self.name} is a damaged or incomplete gzip file. Get it again.") from error
        except (UnicodeError, LookupError) as error:
            raise JaxplainError(f"Cannot decode {self.name}: {summary(error)}. Check --encoding.") from error
        except OSError as error:
            raise JaxplainError(
                f"Cannot read {self.name}: {summary(error)}. Check the file and the disk."
            ) from error

    def _spool(self, stream: Any) -> None:
        with tempfile.NamedTemporaryFile(prefix="jaxplain-", delete=False) as copy:
            weakref.finalize(self, Path(copy.name).unlink, missing_ok=True)
            shutil.copyfileobj(stream, copy)
        self._path, self._compressed = Path(copy.name), False
