"""Runs `ruler` from a checkout, under the name that NVIDIA's instructions use."""

from ruler.cli import main

if __name__ == "__main__":
    main()
