"""A `singa serve` process of the test's own, and requests to it."""

import http.client
import json
import signal
import subprocess
import sys
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

FORM = {"Content-Type": "multipart/form-data; boundary=fence"}


@contextmanager
def serving(*arguments):
    """The address of a server, which must end quietly on Ctrl-C."""
    command = [sys.executable, "-m", "singa", "serve", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            line = process.stdout.readline()
            assert line, process.stderr.read()
            yield line.split()[-1]
            process.send_signal(signal.SIGINT)
            assert "Traceback" not in process.communicate(timeout=60)[1]
            assert process.returncode == 130
        finally:
            process.kill()


def form(content, field='name="image"; filename="a.png"', end=b"--fence--\r\n"):
    head = f"--fence\r\nContent-Disposition: form-data; {field}\r\n\r\n"
    return head.encode() + content + b"\r\n" + end


def post(address, body, headers=FORM, method="POST", path="/api"):
    with closing(http.client.HTTPConnection(urlsplit(address).netloc, timeout=100)) as connection:
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        return response.status, json.load(response)


def pictures_form(files):
    field = 'name="image"; filename="{}"'.format
    return b"".join(form(f.read_bytes(), field(f.name), b"") for f in files) + b"--fence--\r\n"


def post_json(address, content):
    return post(address, json.dumps(content), {"Content-Type": "application/json"})
