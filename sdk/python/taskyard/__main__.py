"""`python -m taskyard` is the `taskyard` command."""

from ._cli import main

main()
