"""A real 80 by 24 terminal, in which a test types as a user does."""

import os
import time

import pytest

pexpect, pyte = pytest.importorskip("pexpect"), pytest.importorskip("pyte")
COLUMNS, LINES = 80, 24


class Session:
    def __init__(self, argv, env=None):
        environment = os.environ | {"TERM": "xterm", "LC_ALL": "C.UTF-8", "PROMPT_TOOLKIT_NO_CPR": "1"} | (env or {})
        self.child = pexpect.spawn(str(argv[0]), list(map(str, argv[1:])), env=environment, dimensions=(LINES, COLUMNS))
        self.screen, self.received = pyte.Screen(COLUMNS, LINES), b""
        self._stream = pyte.ByteStream(self.screen)

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self.screen.display).strip("\n") + "\n"

    def _read(self):
        """Whether the program wrote anything."""
        try:
            data = self.child.read_nonblocking(65536, 0.3)
        except (pexpect.TIMEOUT, pexpect.EOF):
            return False
        self.received += data
        self._stream.feed(data)
        return True

    def wait_for(self, words, count=1, until_quiet=True):
        deadline = time.monotonic() + 45
        while self.text.count(words) < count:
            assert (self._read() or self.child.isalive()) and time.monotonic() < deadline, self.text
        while until_quiet and self._read():
            pass

    def answer(self, question, keys="\r"):
        self.wait_for(question)
        self.child.send(keys)

    def end(self):
        """Waits for the program to end, and returns its exit code."""
        while self._read() or self.child.isalive():
            pass
        self.child.close()
        return self.child.exitstatus
