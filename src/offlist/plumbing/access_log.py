"""An IPython extension that logs each path that the kernel reads, writes or lists."""

import json
import os
import sys
from pathlib import Path
from typing import Any

LOG_PATH_VARIABLE = "OFFLIST_ACCESS_LOG"


def load_ipython_extension(shell: Any) -> None:
    """Install an audit hook that appends each access to the file named by `LOG_PATH_VARIABLE`."""
    # Unbuffered, because the kernel may be killed at shutdown.
    descriptor = os.open(os.environ[LOG_PATH_VARIABLE], os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def log_access(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in ("open", "sqlite3.connect", "os.listdir", "os.scandir"):
            return
        if not isinstance(target := arguments[0] or ".", str | bytes | os.PathLike):
            return
        path = os.fsdecode(target)
        # Imports list every entry of sys.path.
        if event.startswith("os.") and path in sys.path:
            return
        is_write = event == "open" and bool(arguments[2] & (os.O_WRONLY | os.O_RDWR))
        os.write(descriptor, f"{json.dumps([str(Path(path).absolute()), is_write])}\n".encode())

    sys.addaudithook(log_access)


def read_access_log(log_path: Path) -> list[tuple[Path, bool]]:
    """Return (absolute path, is_write) for each distinct access."""
    lines = dict.fromkeys(log_path.read_text().splitlines())
    return [(Path(path), is_write) for path, is_write in map(json.loads, lines)]
