"""The entry point of `python -m rosenblatt`."""

from rosenblatt.cli import launch

if __name__ == "__main__":
    launch()
