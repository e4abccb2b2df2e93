"""`python -m recant_d2` is `recant`."""

from .cli.main import main

if __name__ == "__main__":
    main()
