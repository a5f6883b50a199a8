"""`python -m vorodex`."""

from vorodex.cli import main

if __name__ == "__main__":
    main()
