"""`python -m jaxplain`."""

from jaxplain.cli.app import main

if __name__ == "__main__":
    main()
