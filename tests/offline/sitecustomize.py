"""On PYTHONPATH, this ends any Python process that reaches for the network, workers included."""

import os
import sys


def forbid(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto", "urllib.Request"):
        os.write(1, event.encode())
        os._exit(9)


sys.addaudithook(forbid)
