import os
import sys

if __name__ == "__main__":
    # `python -m` puts the user's folder first, where a random.py of theirs would stand in for Python's.
    if (
        sys.path
        and sys.path[0] == os.getcwd()
        and not __file__.startswith(os.path.join(sys.path[0], "tensorsan"))
    ):
        del sys.path[0]

    from tensorsan.cli import main

    sys.exit(main())
