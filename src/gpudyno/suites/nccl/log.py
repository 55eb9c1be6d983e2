"""NCCL's log, which is the only place where it tells which transports it chose."""

import os
import re
import sys
import tempfile
import threading
from pathlib import Path

SOCKETS = "NET/Socket"
_CONNECTION = re.compile(r" via (P2P|SHM|(?:COLL)?NET/[^/]+)(?:.*(/GDRDMA))?| (NVLS) comm ")
_WARNING = re.compile("NCCL (WARN|ERROR) ")


class Log:
    """Make it before NCCL's first message. What the user's NCCL_DEBUG asks for is passed on."""

    def __init__(self) -> None:
        self._level = os.environ.get("NCCL_DEBUG", "").upper()
        self._lock, self._rest = threading.Lock(), ""
        self._transports: set[str] = set()
        descriptor, name = tempfile.mkstemp(prefix="gpudyno-nccl-")
        self._path, self._file = Path(name), os.fdopen(descriptor, errors="replace")
        if "NCCL_DEBUG_FILE" in os.environ:  # the log is the user's, so ours stays empty
            self._path.unlink()
            return
        os.environ["NCCL_DEBUG_FILE"] = name
        if self._level not in ("INFO", "TRACE"):
            os.environ |= {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT"}

    def read(self) -> None:
        """Take in the new lines. Any thread may call this."""
        with self._lock:
            *lines, self._rest = (self._rest + self._file.read()).split("\n")
            if lines:  # NCCL has opened the file, so nothing need be left behind by a kill
                self._path.unlink(missing_ok=True)
            for line in lines:
                if found := _CONNECTION.search(line):
                    self._transports.add("".join(found.groups("")))
                if self._level in ("INFO", "TRACE") or _WARNING.search(line):
                    print(line, file=sys.stderr)

    def transports(self) -> list[str]:
        """Those of the connections since `forget`, such as `P2P` or `NET/IB/GDRDMA`."""
        self.read()
        with self._lock:
            return sorted(self._transports)

    def forget(self) -> None:
        """Start afresh, for a new communicator."""
        self.read()
        with self._lock:
            self._transports.clear()

    def close(self) -> None:
        self.read()
        self._path.unlink(missing_ok=True)
