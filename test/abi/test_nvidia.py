"""Holds our header and exports against NVIDIA's NCCL, where the toolkit or the system has it."""

import re
import sys
import tempfile
import unittest
from pathlib import Path

from binaries import CC, CUDA_INCLUDE, INCLUDE, LIB, exports, our_prototypes, prototypes, run

# A later release would have what Tutti does not claim to have, and an earlier one shorter structs.
RELEASE = "2.28"
OWN_VERSION = {"NCCL_MAJOR", "NCCL_MINOR", "NCCL_PATCH", "NCCL_SUFFIX", "NCCL_VERSION_CODE"}


def find_header():
    for path in (CUDA_INCLUDE / "nccl.h", Path("/usr/include/nccl.h")):
        text = path.read_text() if path.exists() and CUDA_INCLUDE.is_dir() else ""
        if ".".join(re.findall(r"#define NCCL_M(?:AJ|IN)OR (\d+)", text)) == RELEASE:
            return path, re.sub(r"/\*.*?\*/|//[^\n]*", "", text, flags=re.DOTALL)
    print(f"Skipped: NVIDIA's nccl.h {RELEASE} is not installed")
    sys.exit(77)


HEADER, TEXT = find_header()


def enum_facts():
    for body, name in re.findall(r"typedef enum\s*{([^}]*)}\s*(\w+);", TEXT):
        if "dummy" not in name:
            yield f"sizeof({name})"
            yield from re.findall(r"(\w+)\s*=", body)


def struct_facts():
    for body, name in re.findall(r"typedef struct\s*\w*\s*{([^}]*)}\s*(\w+);", TEXT):
        yield from (f"sizeof({name})", f"_Alignof({name})")
        for type_name, field, bounds in re.findall(r"([\w *]+?)\s*\b(\w+)(\[\w+\])?;", body):
            yield f"offsetof({name}, {field})"
            yield f"__builtin_types_compatible_p(__typeof__((({name} *)0)->{field}), {type_name}{bounds})"
            initializer = {"ncclConfig_t": "CONFIG", "ncclSimInfo_t": "SIM_INFO"}.get(name)
            if initializer and field != "version":
                yield f"(({name})NCCL_{initializer}_INITIALIZER).{field}"


def macro_facts():
    yield from ("NCCL_VERSION(2, 8, 4)", "NCCL_VERSION(2, 9, 6)", "NCCL_VERSION(3, 0, 1)")
    for name in re.findall(r"#define (NCCL_\w+) +[^{\s]", TEXT):
        if name not in OWN_VERSION:
            yield name


def evaluate(header, facts):
    lines = "".join(f'printf("%lld\\n", (long long)({fact}));\n' for fact in facts)
    source = f'#include <stdio.h>\n#include "{header}"\nint main(void) {{ {lines} }}'
    with tempfile.TemporaryDirectory() as folder:
        run(CC, "-idirafter", CUDA_INCLUDE, "-o", f"{folder}/facts", "-x", "c", "-", source=source)
        return dict(zip(facts, run(f"{folder}/facts").split()))


def parameter_names(declaration):
    return [name for name in re.findall(r"(\w+)\s*[,)]", declaration) if name != "void"]


class Nvidia(unittest.TestCase):
    def assert_agree(self, facts, known):
        facts = list(facts)
        self.assertIn(known, facts)
        self.assertEqual(evaluate(INCLUDE / "nccl.h", facts), evaluate(HEADER, facts))

    def test_enums(self):
        self.assert_agree(enum_facts(), "ncclFloat8e5m2")

    def test_structs(self):
        self.assert_agree(struct_facts(), "offsetof(ncclConfig_t, commName)")

    def test_macros(self):
        self.assert_agree(macro_facts(), "NCCL_SHRINK_ABORT")

    def test_signatures(self):
        theirs, ours = prototypes(TEXT), our_prototypes()
        self.assertEqual(set(theirs), set(re.findall(r"\b(p?nccl[A-Z]\w+)\(", TEXT)))
        # The compiler refuses a second declaration with other types. Names tell two ints apart.
        source = "\n".join([f'#include "{INCLUDE}/nccl.h"', *theirs.values()])
        run(CC, "-idirafter", CUDA_INCLUDE, "-fsyntax-only", "-x", "c", "-", source=source)
        for name in theirs:
            self.assertEqual(parameter_names(ours[name]), parameter_names(theirs[name]), name)

    def test_exports(self):
        library = next(HEADER.parent.parent.glob("lib*/**/libnccl.so.2"), None)
        if not library:
            self.skipTest("NVIDIA's library is not beside its header")
        self.assertEqual(exports(library) - exports(LIB / "libnccl.so.2"), set())


if __name__ == "__main__":
    unittest.main()
