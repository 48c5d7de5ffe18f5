"""The entry point. It imports nothing itself, so that even the earliest Ctrl-C ends without a traceback."""


def main() -> None:
    try:
        from flows import cli

        cli.main()
    except KeyboardInterrupt:
        raise SystemExit(130) from None
