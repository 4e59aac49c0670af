"""`python -m closcast` is the `closcast` command."""

from closcast.cli.main import main

if __name__ == "__main__":
    main(prog_name="closcast")
