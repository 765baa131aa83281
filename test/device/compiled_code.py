#!/usr/bin/env python3
"""Checks the machine code of a build's GPU kernels for sm_90, gfx90a and gfx942."""

import argparse
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Dict, Iterator, List, NamedTuple, Set, Tuple

from listings import Listing, MissingTool, listings_of

SKIPPED = 77


class Dialect(NamedTuple):
    """Regular expressions. The first five match an instruction, and the others the whole code."""

    wide_load: str
    wide_store: str
    branch: str
    wait: str  # for loads
    inexact: str  # fuses a multiply and an add, or flushes subnormals
    required: Dict[str, str]
    forbidden: Dict[str, str]


def then(*instructions: str, gap: int = 4) -> str:
    """Instructions in this order, with a few others between them."""
    return rf".*\n(?:.*\n){{0,{gap}}}?.*".join(instructions)


def amd(write_back: str, load: str, invalidate: str, store: str) -> Dialect:
    done = r"s_waitcnt vmcnt\(0\)"
    return Dialect(
        wide_load="^global_load_dwordx4",
        wide_store="^global_store_dwordx4",
        branch="^s_c?branch",
        wait="^s_waitcnt.*vmcnt",
        inexact="^v_(pk_)?(fma|fmac|mad|mac)_f",
        required={
            "system-scope release": then(write_back, done, f"global_store_dwordx2 {store}", gap=12),
            "system-scope acquire": then(f"global_load_dwordx2 {load}", done, invalidate, gap=12),
            "fence of every wave before the barrier": then(write_back, done, "s_barrier", gap=8),
        },
        forbidden={
            "write-back that nothing waits for": rf"wbl2.*\n(?:(?!{done}).*\n)*?(?:global_|s_barrier)",
            "trap": "s_trap",
        },
    )


DIALECTS = {
    "sm_90": Dialect(
        wide_load=r"\bLDG\.E\.128",
        wide_store=r"\bSTG\.E\.128",
        branch=r"\b(BRA|CALL|RET|EXIT)\b",
        wait="$^",
        inexact=r"\b([FD]FMA|F(ADD|MUL)\S*\.FTZ)",
        required={
            "system-scope release": then(r"MEMBAR\.\w+\.SYS", r"STG\.E\.64\.STRONG\.SYS"),
            "system-scope acquire": then(r"LDG\.E\.64\.STRONG\.SYS", r"CCTL\.IVALL", gap=0),
        },
        forbidden={
            "non-coherent load": r"LDG\S*\.CONSTANT",
            "trap": r"\bBPT\b",
        },
    ),
    "gfx90a": amd("buffer_wbl2$", ".* glc$", "buffer_invl2", ""),
    "gfx942": amd("buffer_wbl2 sc0 sc1", ".* sc0 sc1", "buffer_inv sc0 sc1", ".* sc0 sc1"),
}


def nvidia_registers(instruction: str) -> List[int]:
    return [int(number) for number in re.findall(r"\bR(\d+)", instruction)]


def batches(listing: Listing, access: str) -> List[int]:
    """The lengths of the runs of such accesses that no branch interrupts, nor any use of what they load."""
    dialect, loads = DIALECTS[listing.target], access == DIALECTS[listing.target].wide_load
    lengths = [0]
    in_flight: Set[int] = set()
    for instruction in listing.code:
        registers = nvidia_registers(instruction) if in_flight or loads and "LDG" in instruction else []
        waits = loads and (re.search(dialect.wait, instruction) or in_flight.intersection(registers))
        if lengths[-1] and (waits or re.search(dialect.branch, instruction)):
            lengths.append(0)
            in_flight.clear()
        if re.search(access, instruction):
            lengths[-1] += 1
            in_flight.update(first + i for first in registers[:1] for i in range(4))
    return lengths


def bulk_complaints(listing: Listing) -> Iterator[str]:
    """A fold loads its first source in one place and the later ones in another."""
    dialect = DIALECTS[listing.target]
    unroll = 1 if listing.unit == "generic" else int(listing.unit.rsplit("_u")[-1])
    places = 1 if listing.unit.startswith("copy") else 2
    if sum(length // unroll for length in batches(listing, dialect.wide_load)) < places:
        yield f"its 16-byte loads are not issued {unroll} at a time before their first use"
    if max(batches(listing, dialect.wide_store)) < unroll:
        yield f"it has no run of {unroll} 16-byte stores"


def complaints(listing: Listing) -> List[str]:
    dialect, text = DIALECTS[listing.target], "\n".join(listing.code)
    found = list(bulk_complaints(listing))
    found += [
        f"it has no {name}" for name, rule in dialect.required.items() if not re.search(rule, text, re.M)
    ]
    found += [f"it has a {name}" for name, rule in dialect.forbidden.items() if re.search(rule, text, re.M)]
    if listing.unit != "generic":
        found += [f"{name} is {amount}" for name, amount in listing.waste.items() if amount]
    # Only a division has a reason for such instructions.
    if not re.search("generic|avg", listing.unit) and re.search(dialect.inexact, text, re.M):
        found.append("its arithmetic fuses or flushes")
    return found


def damaged(listing: Listing) -> Iterator[Listing]:
    """Variants that the checks must refuse, or else they prove nothing."""
    dialect = DIALECTS[listing.target]
    for lost in (dialect.wide_load, dialect.wide_store, "MEMBAR|wbl2", "CCTL|buffer_inv"):
        yield listing._replace(code=[line for line in listing.code if not re.search(lost, line)])
    serial = []
    for line in listing.code:
        serial.append(line)
        if re.search(dialect.wide_load, line):
            serial += [f"MOV R0, R{number}" for number in nvidia_registers(line)[:1]] or [
                "s_waitcnt vmcnt(0)"
            ]
    yield listing._replace(code=serial)
    yield listing._replace(waste={"spills": 1})


def check(image: Path) -> List[Tuple[Listing, List[str]]]:
    results = []
    for listing in listings_of(image):
        found = complaints(listing)
        if listing.unit == "copy_u4" and not all(map(complaints, damaged(listing))):
            found.append("the checks accept a damaged copy of it")
        results.append((listing._replace(code=[]), found))
    return results


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a build directory")
    parser.add_argument("vendors", nargs="+", choices=["cuda", "hip"])
    parser.add_argument("--all-unrolls", action="store_true", help="also those that are not embedded")
    options = parser.parse_args()
    folder = options.build / "src/device/generated"
    lists = dict(re.findall(r"set\((\w+)_units (.*)\)", (folder / "units.cmake").read_text()))
    images = [
        folder / vendor / f"{unit}.image"
        for vendor in options.vendors
        for unit in lists["gpu" if options.all_unrolls else vendor].split()
    ]
    try:
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            results = [result for each in pool.map(check, images) for result in each]
    except MissingTool as error:
        print(f"Skipped: {error}")
        return SKIPPED
    if not results:
        print(f"Skipped: the build has no code for {', '.join(DIALECTS)}")
        return SKIPPED
    for target in DIALECTS:
        registers = [listing.registers for listing, _ in results if listing.target == target]
        if registers:
            print(f"{target}: {len(registers)} kernels, {min(registers)} to {max(registers)} registers")
    for listing, found in results:
        for complaint in found:
            print(f"{listing.unit} for {listing.target}: {complaint}")
    return any(found for _, found in results)


if __name__ == "__main__":
    sys.exit(main())
