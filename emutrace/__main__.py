"""The `emutrace` program."""

import signal


def main() -> None:
    # Until a command starts there is nothing to tidy, and an interrupted import shows a traceback.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    from emutrace import cli

    cli.main()


if __name__ == "__main__":
    main()
