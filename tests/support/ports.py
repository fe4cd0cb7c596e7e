import socket


def free_port():
    """For a program that cannot be asked to pick a loopback port itself."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
