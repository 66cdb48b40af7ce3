"""From a path or standard input to bytes, and from bytes to lines."""

import codecs
import gzip
import io
import re
import shutil
import sys
import tempfile
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from jaxplain.errors import JaxplainError
from jaxplain.files.reading.table import MAX_LINE_CHARACTERS, fault, summary

_CHUNK_BYTES = 1 << 20
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # before UTF-16, whose mark it starts with
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
# What other code pages look like when read as cp1252: runs of accents, or signs inside words.
_NOT_WESTERN = re.compile(
    r"[À-ÿ]{4}|[ƒˆ˜¤¦¨¬¯¸]|[A-Za-z][¹³¼½¾¿±£¥ŽÐÞðþý][A-Za-z]|[¡-¿][À-ÿ]{2}|[À-ÿ][¡-¿]{2}"
)

# Decoders work in blocks, so their errors have no line number. A mark in the text does.
_BAD_BYTE = "\udcff"
codecs.register_error("jaxplain.mark", lambda error: (_BAD_BYTE, error.end))


class Source:
    """A file that can be read many times. Standard input and pipes are copied to a temporary one."""

    def __init__(self, path: Path | None, encoding: str | None) -> None:
        self.name = "standard input" if path is None else str(path)
        self.suffix = "" if path is None else Path(path.name.lower().removesuffix(".gz")).suffix
        self.folder = None if path is None else path.parent
        self._given_encoding = encoding
        self._compressed = False
        with self._clear_errors():
            if path is None:
                self._path = self._spool(sys.stdin.buffer)
            elif path.is_file():
                self._path = path
            else:
                with path.open("rb") as pipe:
                    self._path = self._spool(pipe)
        self._compressed = self.head(2) == b"\x1f\x8b"

    def head(self, size: int) -> bytes:
        with self._open() as stream:
            return stream.read(size)

    def unpacked(self) -> Path:
        """A path for the libraries that seek."""
        if self._compressed:
            with self._open() as stream:
                self._path, self._compressed = self._spool(stream), False
        return self._path

    def lines(self, most: int = MAX_LINE_CHARACTERS) -> Iterator[str]:
        """Every line, with "\\n" for whichever line ending it has."""
        encoding = self.encoding
        with self._open() as stream, io.TextIOWrapper(stream, encoding, "jaxplain.mark") as text:
            for number, line in enumerate(iter(partial(text.readline, most + 1), ""), 1):
                if len(line) > most and not line.endswith("\n"):
                    reason = f"longer than the limit of {most:,} characters. Put each text on its own line."
                    raise fault(self.name, "line", number, reason)
                if _BAD_BYTE in line:
                    reason = f"not valid {encoding}. Mend the line, or name the encoding with --encoding."
                    raise fault(self.name, "line", number, reason)
                yield line.lstrip("\ufeff")  # joined files have a byte-order mark on later lines too

    @cached_property
    def encoding(self) -> str:
        if self._given_encoding is not None:
            try:
                "".encode(self._given_encoding)
            except (LookupError, ValueError):
                raise JaxplainError(
                    f"Unknown --encoding {self._given_encoding!r}. Try utf-8, utf-16 or cp1252."
                ) from None
            return self._given_encoding
        head = self.head(4096)
        for mark, encoding in _BYTE_ORDER_MARKS.items():
            if head.startswith(mark):
                return encoding
        even, odd = head[0::2].count(0), head[1::2].count(0)
        if max(even, odd) > len(head) / 16 and min(even, odd) < max(even, odd) / 8:
            return "utf-16-be" if even > odd else "utf-16-le"
        if len(re.findall(rb"[\x00-\x08\x0e-\x1a]", head)) > max(4, len(head) / 20):
            raise JaxplainError(
                f"{self.name} does not look like text. Save it as UTF-8 CSV, or name its --encoding."
            )
        return self._utf8_or_western()

    def _utf8_or_western(self) -> str:
        decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        valid = invalid = 0  # characters beyond ASCII
        foreign = b""
        with self._open() as stream:
            for chunk in iter(partial(stream.read, _CHUNK_BYTES), b""):
                text = decoder.decode(chunk, final=len(chunk) < _CHUNK_BYTES)
                if text.isascii():
                    continue
                decoded = len(text.encode("utf-16-le", "ignore").decode("utf-16-le"))
                invalid += len(text) - decoded
                valid += decoded - len(text.encode("ascii", "ignore"))
                if decoded < len(text) and not foreign:
                    western = chunk.decode("cp1252", "replace")
                    foreign = chunk if "\ufffd" in western or _NOT_WESTERN.search(western) else b""
        if foreign and valid < invalid:
            from charset_normalizer import from_bytes

            # Only a hint: on short files the detector is often wrong.
            best = from_bytes(foreign, cp_exclusion=["utf_16_be", "utf_16_le"]).best()
            hint = f" (perhaps {best.encoding})" if best else ""
            raise JaxplainError(
                f"{self.name} is not UTF-8 and does not look like cp1252. Name its --encoding{hint}."
            )
        # UTF-8 rarely arises by chance, so a mixture is damaged UTF-8, and `lines` says where.
        return "cp1252" if invalid > 100 * valid else "utf-8"

    @contextmanager
    def _open(self) -> Iterator[Any]:
        with (
            self._clear_errors(),
            gzip.open(self._path) if self._compressed else self._path.open("rb") as stream,
        ):
            yield stream

    @contextmanager
    def _clear_errors(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise JaxplainError(f"{self.name} is a damaged or incomplete gzip file. Get it again.") from error
        except UnicodeError as error:
            raise JaxplainError(f"Cannot decode {self.name}: {summary(error)}. Check --encoding.") from error
        except OSError as error:
            raise JaxplainError(
                f"Cannot read {self.name}: {error.strerror or summary(error)}. Check the file and the disk."
            ) from error

    def _spool(self, stream: Any) -> Path:
        with tempfile.NamedTemporaryFile(prefix="jaxplain-", delete=False) as copy:
            path = Path(copy.name)
            weakref.finalize(self, path.unlink, missing_ok=True)
            shutil.copyfileobj(stream, copy)
        return path
