"""Undoes what editors on other systems do to a text file: byte-order marks, UTF-16 and line endings."""

import codecs

from qfleet_schemas.errors import Code, QfleetError

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_WIDE_ENCODINGS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_DOS_END_OF_FILE = b"\x1a"


def as_utf8(content: bytes) -> bytes:
    """Acts on a byte-order mark, and drops it. Content that has none is left as it is."""
    for mark, encoding in _WIDE_ENCODINGS.items():
        if content.startswith(mark):
            try:
                content = content.decode(encoding).encode()
            except UnicodeDecodeError as error:
                line = content[: error.start].decode(encoding, "replace").count("\n") + 1
                raise QfleetError(
                    Code.IVALREQ, f"line {line} is broken {encoding.upper()}; save the file as UTF-8"
                ) from None
            break
    return content.removeprefix(codecs.BOM_UTF8)


def with_unix_line_ends(content: bytes) -> bytes:
    """A carriage return on its own ends a line only in a file that has no line feeds."""
    content = content.removesuffix(_DOS_END_OF_FILE)
    if b"\n" not in content:
        return content.replace(b"\r", b"\n")
    return content.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").removesuffix(b"\r")


def decode_text(content: bytes) -> str:
    """Bytes that are not UTF-8 become surrogates, so that they do no harm in a comment."""
    content = with_unix_line_ends(as_utf8(content))
    refuse_binary(content, "the input is not text; save it as UTF-8, uncompressed")
    return content.decode(errors="surrogateescape")


def refuse_binary(content: bytes, advice: str) -> None:
    if (position := content.find(b"\0")) >= 0:
        raise QfleetError(Code.IVALREQ, f"line {line_at(content, position)} has a NUL byte: {advice}")


def line_at(content: bytes, position: int) -> int:
    return content.count(b"\n", 0, position) + 1
