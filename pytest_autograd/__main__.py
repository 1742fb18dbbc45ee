import sys

from pytest_autograd.standalone.script import main

if __name__ == "__main__":
    sys.exit(main())
