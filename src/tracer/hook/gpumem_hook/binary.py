"""Finds symbols in the libraries that are loaded, and reads memory without the risk of a crash."""

from __future__ import annotations

import _thread
import ctypes
import mmap
import os
import struct

from .channel import Unsupported, require

WORD = 8
# An ELF header has `e_shoff` and `e_shnum` at these offsets.
E_SHOFF = 0x28
E_SHNUM = 0x3C
# This reads `sh_type`, `sh_offset`, `sh_size` and `sh_link` from an `Elf64_Shdr`.
SECTION = struct.Struct("<4xI16xQQI20x")
SHT_SYMTAB = 2
# This reads `st_value` and `st_size` from an `Elf64_Sym`, which begins with its name's offset.
SYMBOL = struct.Struct("<8xQQ")
READ_AT_ONCE = 4 << 20
# Calls through this keep the GIL, so no other thread changes what is being read, or delays us.
libc = ctypes.PyDLL(None)


def peek(address: int, length: int) -> bytes:
    """The kernel does the reading, so a bad address is an error and not a segmentation fault."""
    ends, copy = (ctypes.c_int * 2)(), ctypes.create_string_buffer(length)
    require(libc.pipe2(ends, os.O_CLOEXEC | os.O_NONBLOCK) == 0, "no file can be opened")
    try:
        size = ctypes.c_size_t(length)
        written = libc.write(ends[1], ctypes.c_size_t(address), size)
        require(written == length == libc.read(ends[0], copy, size), "a pointer leads nowhere")
        return copy.raw
    finally:
        libc.close(ends[0])
        libc.close(ends[1])


def peek_word(address: int, length: int = WORD) -> int:
    return int.from_bytes(peek(address, length), "little")


def peek_words(address: int, count: int) -> list[int]:
    return list(struct.unpack(f"<{count}Q", peek(address, count * WORD)))


def read_ahead(path: str, start: int, size: int) -> None:
    """Brings a part of a file into the page cache without the GIL. A search through a mapping would
    hold it while it waits for the disk, and so stall a program that we attach to."""
    with open(path, "rb", buffering=0) as file:
        file.seek(start)
        chunk = bytearray(READ_AT_ONCE)
        for _ in range(0, size, READ_AT_ONCE):
            file.readinto(chunk)


class ElfLibrary:
    """A loaded ELF library, in which even the symbols that it does not export can be found."""

    def __init__(self, path: str) -> None:
        self.name = os.path.basename(path)
        self.exports = ctypes.CDLL(path, mode=os.RTLD_NOW | os.RTLD_NOLOAD)
        # A handle points to the loader's record, which begins with the library's base.
        self.base = peek_word(self.exports._handle)
        with open(path, "rb") as file:
            self.file = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        (start,) = struct.unpack_from("<Q", self.file, E_SHOFF)
        (count,) = struct.unpack_from("<H", self.file, E_SHNUM)
        sections = list(SECTION.iter_unpack(self.file[start : start + count * SECTION.size]))
        tables = [section for section in sections if section[0] == SHT_SYMTAB]
        require(tables, f"{self.name} is stripped")
        _, self.table_start, self.table_size, linked = tables[0]
        _, self.names_start, self.names_size, _ = sections[linked]
        if _thread.get_native_id() != os.getpid():
            read_ahead(path, self.table_start, self.table_size)
            read_ahead(path, self.names_start, self.names_size)

    def entry_named_at(self, name_start: int) -> int | None:
        wanted = struct.pack("<I", name_start - self.names_start)
        end = self.table_start + self.table_size
        found = self.file.find(wanted, self.table_start, end)
        while found >= 0 and (found - self.table_start) % SYMBOL.size != 0:
            found = self.file.find(wanted, found + 1, end)
        return found if found >= 0 else None

    def find(self, name: str) -> tuple[int, int] | None:
        """Returns a symbol's address and size. A C++ name holds the whole signature."""
        end = self.names_start + self.names_size
        found = self.file.find(name.encode() + b"\0", self.names_start, end)
        while found >= 0:
            # The name may only be the end of a longer one.
            entry = self.entry_named_at(found)
            if entry is not None:
                value, size = SYMBOL.unpack_from(self.file, entry)
                return self.base + value, size
            found = self.file.find(name.encode() + b"\0", found + 1, end)
        return None

    def mentions(self, text: str) -> bool:
        """Returns whether the text is part of some symbol's name."""
        end = self.names_start + self.names_size
        return self.file.find(text.encode(), self.names_start, end) >= 0

    def address_of(self, name: str, meaning: str) -> int:
        found = self.find(name)
        if found is None:
            raise Unsupported(f"{self.name} has no {meaning} of a known form")
        return found[0]

    def exported(self, name: str) -> int:
        return ctypes.cast(self.exports[name], ctypes.c_void_p).value or 0
