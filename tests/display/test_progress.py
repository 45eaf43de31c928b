"""The progress bar. Each test has a process of its own, since tqdm keeps state."""

import contextlib
import os
import struct
import subprocess
import sys

import pytest
from systems import fcntl, pty, termios

BAR = """
import sys, threading
from pyshard.display.progress import Progress

with Progress("copy", 4000, ENABLED) as bar:
    threads = [threading.Thread(target=bar.advance, args=(1000,)) for _ in range(5)]
    [each.start() for each in threads], [each.join() for each in threads]
    assert threading.active_count() == 1
    assert "multiprocessing.synchronize" not in sys.modules
print("tqdm" in sys.modules)
"""

NOTEBOOK = """
import sys, types
shell = types.SimpleNamespace(kernel=object())
sys.modules["IPython"] = types.SimpleNamespace(get_ipython=lambda: shell)
sys.modules["ipykernel.zmqshell"] = types.ModuleType("zmqshell")
sys.modules["ipywidgets"] = None
"""

INTERRUPTED = """
import threading
from pyshard.display.progress import Progress

def interrupt():
    del bar._bar.display
    raise KeyboardInterrupt

with Progress("copy", 10) as bar:
    bar._bar.display = interrupt
    try:
        bar._bar.refresh()
    except KeyboardInterrupt:
        other = threading.Thread(target=bar.advance, args=(1,), daemon=True)
        other.start(), other.join(20)
        print(other.is_alive())
"""


def run(script, stderr=subprocess.PIPE):
    command = [sys.executable, "-W", "error", "-c", script]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=stderr, text=True, check=True)


def on_a_terminal(script, rows=24, columns=100):
    """Returns what the script prints, and what the terminal is sent."""
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as file:
        try:
            fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
            printed = run(script, terminal).stdout
        finally:
            os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):  # as Linux marks the end
            while part := file.read(4096):
                shown += part
    return printed.strip(), shown.decode()


@pytest.mark.parametrize("size", [(24, 100), (0, 0)])
def test_it_is_drawn_and_cleared_with_no_thread_or_semaphore(size):
    printed, shown = on_a_terminal(BAR.replace("ENABLED", "True"), *size)
    *_, last, blank = filter(None, shown.split("\r"))
    assert last.startswith("copy: 100%") and "4.00kB of 4.00kB" in last and "left" in last
    assert (printed, blank.strip()) == ("True", "")


def test_tqdm_is_imported_only_for_a_bar():
    assert on_a_terminal(BAR.replace("ENABLED", "False")) == ("False", "")
    piped = run(BAR.replace("ENABLED", "True"))
    assert (piped.stdout, piped.stderr) == ("False\n", "")


def test_a_notebook_without_widgets_gets_text_and_no_warning():
    result = run(NOTEBOOK + BAR.replace("ENABLED", "True"))
    assert "copy: 100%" in result.stderr and "Warning" not in result.stderr


def test_ctrl_c_while_it_draws_blocks_no_other_thread():
    assert on_a_terminal(INTERRUPTED)[0] == "False"
