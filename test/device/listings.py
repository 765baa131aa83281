"""Disassembles the kernels' images, exactly as they are embedded in the library."""

import re
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path
from typing import Dict, Iterator, List, NamedTuple, Tuple

TARGETS = ("sm_90", "gfx90a", "gfx942")
BUNDLE_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"


class MissingTool(Exception):
    pass


class Listing(NamedTuple):
    unit: str
    target: str
    code: List[str]  # one instruction each
    registers: int
    waste: Dict[str, int]  # stack, scratch and spills, by the tools' names


def tool(*names: str) -> str:
    for name in names:
        path = shutil.which(name)
        if path:
            return path
    raise MissingTool(f"{names[-1]} is not on the PATH")


def output(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def cuda_listings(image: Path) -> Iterator[Listing]:
    tool("nvdisasm")
    text = output(tool("cuobjdump"), "-sass", "-res-usage", "-arch=sm_90", str(image))
    usage = {name: int(value) for name, value in re.findall(r"\b(REG|STACK|LOCAL):(\d+)", text)}
    code = re.findall(r"^\s+/\*[0-9a-f]+\*/\s+(.*?)\s*;", text, re.MULTILINE)
    if code:
        yield Listing(
            image.stem, "sm_90", code, usage["REG"], {key: usage[key] for key in ("STACK", "LOCAL")}
        )


def bundle_entries(bundle: bytes) -> Iterator[Tuple[str, bytes]]:
    if not bundle.startswith(BUNDLE_MAGIC):
        raise ValueError("not an uncompressed offload bundle")
    (count,) = struct.unpack_from("<Q", bundle, len(BUNDLE_MAGIC))
    at = len(BUNDLE_MAGIC) + 8
    for _ in range(count):
        offset, size, name_size = struct.unpack_from("<QQQ", bundle, at)
        at += 24 + name_size
        yield bundle[at - name_size : at].decode().split("--")[-1], bundle[offset : offset + size]


def hip_listings(image: Path) -> Iterator[Listing]:
    for target, elf in bundle_entries(image.read_bytes()):
        if target not in TARGETS:
            continue
        with tempfile.NamedTemporaryFile() as file:
            file.write(elf)
            file.flush()
            text = output(tool("llvm-objdump-22"), "-d", file.name)
            notes = output(tool("llvm-readelf-22"), "--notes", file.name)
        usage = {name: int(value) for name, value in re.findall(r"\.(\w+):\s+(\d+)$", notes, re.MULTILINE)}
        code = re.findall(r"^\t(.*?)\s*//", text, re.MULTILINE)
        waste = ("private_segment_fixed_size", "vgpr_spill_count", "sgpr_spill_count")
        yield Listing(image.stem, target, code, usage["vgpr_count"], {key: usage[key] for key in waste})


def listings_of(image: Path) -> List[Listing]:
    return list(cuda_listings(image) if image.parent.name == "cuda" else hip_listings(image))
