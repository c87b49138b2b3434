"""The `nodetide` command."""

import sys


def main() -> None:
    match sys.argv[1:]:
        # Slurm waits for its hooks, and importing the rest of the CLI takes several times as long as they do.
        case ["slurm", "resume" | "suspend" | "resume-fail" as hook, hostlist] if not hostlist.startswith("-"):
            from nodetide.head.slurm.hooks import run_hook

            sys.exit(run_hook(hook, hostlist))
        case [*words, "--help"]:
            from nodetide.cli.help_pages import stored_help

            if page := stored_help(words):
                return print(page)
    import atexit
    import gc

    from nodetide.cli.app import run

    # Or Python would look for garbage among all that the imports have made, when it exits.
    atexit.register(gc.freeze)
    run()


if __name__ == "__main__":
    main()
