"""Reading and writing large files past the page cache.

A body is read once and is far larger than the cache, so caching it only costs time. A direct read also proves the disk,
and not the memory. The kernel does nothing ahead or behind for us here, so a second thread does.
"""

import fcntl
import mmap
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import cycle

from sda_common.concurrency import HelperThread
from sda_common.storage.base import Chunks

SMALLEST_FILE = 2**22
"""Smaller ones go through the cache."""

BLOCK = 4096
"""Offsets, lengths and buffers have to be multiples of this."""
_BUFFER_SIZE = 200 * BLOCK  # the five of a reader fill two huge pages
_HUGE_PAGE = 2**21


def turn_on(file: int) -> None:
    with suppress(OSError):  # some file systems have no direct I/O, and the same calls then use the cache
        fcntl.fcntl(file, fcntl.F_SETFL, fcntl.fcntl(file, fcntl.F_GETFL) | os.O_DIRECT)


def read(file: int, begin: int, end: int) -> Chunks:
    """The bytes between two offsets. They end early if the file does."""
    offsets = range(begin - begin % BLOCK, end, _BUFFER_SIZE)
    # One buffer is being filled, one has been given out, and a HelperThread may hold the others.
    buffers = cycle(_new_buffers(HelperThread.BACKLOG + 2))

    def read_at(offset: int) -> memoryview:
        buffer = next(buffers)[: _in_blocks(end - offset)]
        size = fill(buffer, file, offset, end - offset)
        return buffer[max(begin - offset, 0) : min(size, end - offset)]

    thread, ahead = ThreadPoolExecutor(max_workers=1), None
    try:
        for offset in offsets:
            chunk = ahead.result() if ahead else read_at(offset)
            if offset + _BUFFER_SIZE < end:
                ahead = thread.submit(read_at, offset + _BUFFER_SIZE)
            yield chunk
    finally:
        thread.shutdown(wait=False)  # this may run on the event loop, which must not wait for a disk that hangs


def fill(buffer: memoryview, file: int, offset: int, enough: int) -> int:
    """Read until the buffer is full or has enough, or the file ends. A bad sector first shows as a short read."""
    size = 0
    while size < min(len(buffer), enough) and (got := os.preadv(file, [buffer[size:]], offset + size)):
        size += got
    return size


def write(file: int, size: int, chunks: Chunks) -> None:
    """Fill an empty file with `size` bytes."""
    os.ftruncate(file, size)  # a write that extends the file is much slower
    _write_blocks(file, chunks)
    os.ftruncate(file, size)  # the last block was written whole


def write_at(file: int, offset: int, size: int, chunks: Chunks) -> None:
    """Write whole blocks from the start of one, in a file whose other blocks are written by others."""
    # This extends the file beforehand, and unlike ftruncate cannot cut off what another has written further on.
    os.pwrite(file, mmap.mmap(-1, BLOCK), offset + _in_blocks(size) - BLOCK)
    os.lseek(file, offset, os.SEEK_SET)
    _write_blocks(file, chunks)


def _write_blocks(file: int, chunks: Chunks) -> None:
    buffers = cycle(_new_buffers(HelperThread.BACKLOG + 1))
    buffer, filled = next(buffers), 0
    with HelperThread(partial(write_whole, file)) as writer:
        for chunk in chunks:
            while chunk:
                piece, chunk = chunk[: _BUFFER_SIZE - filled], chunk[_BUFFER_SIZE - filled :]
                buffer[filled : filled + len(piece)] = piece
                filled += len(piece)
                if filled == _BUFFER_SIZE:
                    writer.put(buffer)
                    buffer, filled = next(buffers), 0
        writer.put(buffer[: _in_blocks(filled)])


def write_whole(file: int, data: memoryview) -> None:
    while data:
        data = data[os.write(file, data) :]


def _new_buffers(count: int) -> list[memoryview]:
    """The buffers lie in huge pages where the kernel has those.

    Each is then one stretch of physical memory instead of hundreds, which a virtual disk fills several times faster.
    """
    size = -(-count * _BUFFER_SIZE // _HUGE_PAGE) * _HUGE_PAGE
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)  # a mapping is aligned to its pages
    with suppress(OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return [memoryview(memory)[at : at + _BUFFER_SIZE] for at in range(0, count * _BUFFER_SIZE, _BUFFER_SIZE)]


def _in_blocks(size: int) -> int:
    return -(-size // BLOCK) * BLOCK
