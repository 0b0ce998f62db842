"""The entry point. It imports next to nothing until Ctrl-C is taken care of."""

import os
import signal
import sys


def main() -> None:
    before = {number: signal.signal(number, _stop) for number in (signal.SIGINT, signal.SIGTERM)}
    from outrange.cli.app import app
    from outrange.cli.terminal import print_any_text
    from outrange.core.errors import InputError

    print_any_text()
    try:
        app(prog_name="outrange")
    except (InputError, OSError) as error:
        print(f"outrange: {error}", file=sys.stderr)
        sys.exit(2)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _stop(number: int, _frame: object) -> None:
    """Files are whole or absent and workers end with the command, so nothing needs unwinding.

    An exception would be less sure: imports and finalizers swallow it, or turn it into another.
    """
    clear_bar = "\r\x1b[2K\x1b[?25h" if os.isatty(2) else ""  # which has hidden the cursor
    mend = " Run the same command to go on." if sys.argv[1:2] == ["run"] else ""
    try:
        for partial in list(getattr(sys.modules.get("outrange.core.files"), "BEING_WRITTEN", ())):
            partial.unlink(missing_ok=True)
        os.write(
            2, f"{clear_bar}outrange: stopped by {signal.Signals(number).name}.{mend}\n".encode()
        )
    finally:  # Ctrl-C also ends the reader of a pipe
        os._exit(128 + number)
