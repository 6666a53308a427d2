"""What mpirun starts in place of a rank. The nursery forks the real one, and the two end together.

python -S stand_in.py SOCKET WORDS_FOR_THE_SABOTEUR...
"""

import marshal
import os
import socket
import sys

with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as line:
    line.connect(sys.argv[1])
    descriptors = [0, 1, 2, int(os.environ.get("PMI_FD", 0))]
    socket.send_fds(line, [marshal.dumps((sys.argv[2:], os.getcwd(), dict(os.environ)))], descriptors)
    exit_code = int(line.recv(16))
if exit_code < 0:
    os.kill(os.getpid(), -exit_code)
sys.exit(exit_code)
