"""What a binary file is, by its leading bytes. Its name can say anything."""

import hashlib
import re

_PROGRAMS = {
    "ELF executable or library": rb"\x7fELF",
    "Windows executable or library": rb"MZ.{0,62}\x00",
    "Mach-O executable or library": (
        rb"\xfe\xed\xfa[\xce\xcf]|[\xce\xcf]\xfa\xed\xfe|\xca\xfe\xba[\xbe\xbf]\x00\x00\x00[\x01-\x1f]"
    ),
    "Java class": rb"\xca\xfe\xba\xbe",
    "WebAssembly module": rb"\x00asm",
    "Android bytecode": rb"dex\n\d{3}\x00",
    "static library": rb"!<arch>\n(?!debian)",
    "Python bytecode": (
        rb".[\x0c-\x0f]\r\n(?:[\x00-\x03]\x00{3}.{8}|.{8}|.{4})[c\xe3].\x00{3}|\x03\xf3\r\n"
    ),
}
_OTHERS = {
    "PNG image": rb"\x89PNG\r\n\x1a\n",
    "JPEG image": rb"\xff\xd8\xff",
    "GIF image": rb"GIF8[79]a",
    "WebP image": rb"RIFF.{4}WEBP",
    "AVIF or HEIC image": rb".{4}ftyp(?:avi[fs]|hei[cx]|mif1)",
    "TIFF image": rb"II\*\x00|MM\x00\*",
    "BMP image": rb"BM.{4}\x00{4}",
    "Photoshop image": rb"8BPS",
    "MP4 or QuickTime media": rb".{4}ftyp",
    "icon": rb"\x00\x00\x01\x00|icns",
    "PDF document": rb"%PDF-",
    "font": rb"wOF[F2]|OTTO|ttcf|\x00\x01\x00\x00\x00",
    "WAV or AVI media": rb"RIFF.{4}(?:WAVE|AVI )",
    "audio": rb"ID3|\xff[\xfb\xf3\xf2]|OggS|fLaC",
    "WebM or Matroska video": rb"\x1a\x45\xdf\xa3",
    "ZIP archive (also jar, wheel, Office)": rb"PK(?:\x03\x04|\x05\x06)",
    "gzip archive": rb"\x1f\x8b",
    "bzip2 archive": rb"BZh[1-9]",
    "xz archive": rb"\xfd7zXZ\x00",
    "Zstandard archive": rb"\x28\xb5\x2f\xfd",
    "7z archive": rb"7z\xbc\xaf\x27\x1c",
    "RAR archive": rb"Rar!\x1a\x07",
    "tar archive": rb".{257}ustar",
    "Debian or RPM package": rb"!<arch>\ndebian|\xed\xab\xee\xdb",
    "Windows installer or old Office document": rb"\xd0\xcf\x11\xe0",
    "gettext or Qt translations": rb"\xde\x12\x04\x95|\x95\x04\x12\xde|<\xb8d\x18",
    "Apple property list": rb"bplist0",
    "SQLite database": rb"SQLite format 3\x00",
    "Parquet data": rb"PAR1",
    "NumPy array": rb"\x93NUMPY",
    "HDF5 data": rb"\x89HDF",
    "Python pickle (loading it can run code)": rb"\x80[\x02-\x05]",
    "Java key store": rb"\xfe\xed\xfe\xed|\xce\xce\xce\xce",
    "DER certificate, key or key store": rb"\x30\x82",
    "script": rb"#! ?/",
    "UTF-16 text": rb"\xff\xfe|\xfe\xff",
}


def binary_digest(content: bytes) -> str:
    kind = _kind(content, _PROGRAMS) or _kind(content, _OTHERS) or "data of unknown type"
    return f"{kind}, {len(content):,} bytes, sha256 {hashlib.sha256(content).hexdigest()[:16]}"


def is_program(content: bytes) -> bool:
    """Compiled code: a native executable or library, or bytecode."""
    return _kind(content, _PROGRAMS) is not None


def is_known_format(content: bytes) -> bool:
    return is_program(content) or _kind(content, _OTHERS) is not None


def _kind(content: bytes, kinds: dict[str, bytes]) -> str | None:
    return next((kind for kind, start in kinds.items() if re.match(start, content, re.S)), None)
