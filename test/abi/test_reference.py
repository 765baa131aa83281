"""The table in docs/api.md is true of the built library."""

import ctypes
import fnmatch
import re
import unittest
from pathlib import Path

from binaries import BIN, LIB, exports, our_prototypes, run

SOURCE = Path(__file__).parents[2]
LIBRARY = LIB / "libnccl.so.2"
ROWS = re.findall(r"^\| (`.*?`) \| ([a-z ]+) \|.*\|$", (SOURCE / "docs/api.md").read_text("utf-8"), re.M)
STATES = {name: state for names, state in ROWS for name in re.findall(r"`(.*?)`", names)}
VARIABLES = {name: state for name, state in STATES.items() if name.isupper()}
FUNCTIONS = {name: state for name, state in STATES.items() if not name.isupper()}
# From each function's name to its symbol, which differs for C++.
SYMBOLS = {
    re.sub(r"^_Z\d+(ncclCommDump).*", r"\1", name): name for name in exports(LIBRARY) if name[0] != "p"
}


def states_of(function):
    return [state for pattern, state in FUNCTIONS.items() if fnmatch.fnmatchcase(function, pattern)]


def is_refused(library, symbol):
    """Calls the function with zeros, which one that works must survive as it does any bad argument."""
    library.ncclGetLastError.restype = ctypes.c_char_p
    library.ncclGetVersion(None)  # replaces the previous call's error
    library[symbol](*[None] * 16)
    return library.ncclGetLastError(None).endswith(b"not supported by Tutti")


class Reference(unittest.TestCase):
    def test_every_export_has_one_row(self):
        self.assertEqual([name for name in SYMBOLS if len(states_of(name)) != 1], [])

    def test_every_function_listed_is_exported(self):
        self.assertEqual([pattern for pattern in FUNCTIONS if not fnmatch.filter(SYMBOLS, pattern)], [])

    def test_the_refused_and_no_others_refuse(self):
        library = ctypes.CDLL(str(LIBRARY))
        takes_a_struct = {name for name, text in our_prototypes().items() if "ncclUniqueId commId" in text}
        for name in sorted(SYMBOLS.keys() - takes_a_struct):
            self.assertEqual(is_refused(library, SYMBOLS[name]), states_of(name) == ["refused"], name)

    def test_every_variable_that_is_read_is_listed(self):
        read = set(re.findall(r'"((?:NCCL|TUTTI)_\w+)"', (SOURCE / "src/base/settings.c").read_text()))
        self.assertEqual(read, {name for name, state in VARIABLES.items() if state == "works"})

    def test_the_library_knows_which_have_no_effect(self):
        for pattern, state in VARIABLES.items():
            name = pattern.replace("*", "ANYTHING")
            shown = run("env", f"{name}=1", BIN / "tutti-info", "settings")
            self.assertIn(name, shown)
            self.assertEqual(f"{name} is set (no effect)" in shown, state == "no effect", name)


if __name__ == "__main__":
    unittest.main()
