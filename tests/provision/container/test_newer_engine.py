"""What the Engine API allows, and the engine at hand never does. A server of ours stands in."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from emutrace.base.errors import EmutraceError
from emutrace.provision.container import open_image
from tests.support.images import Layout, file, tar


@pytest.fixture(autouse=True)
def _engine(cache, monkeypatch):
    """It holds one image for two platforms, as containerd's store can, and fails every pull."""
    layout, platforms = Layout(), ("linux/amd64", "linux/arm64")
    top = layout.index(*(layout.image(tar(file("p", p.encode())), platform=p) for p in platforms))
    held = {"Id": top["digest"], "Architecture": "amd64", "Descriptor": top}
    answers = {
        "version": b'{"ApiVersion": "1.48"}',
        "json": json.dumps(held).encode(),
        "get": tar(*(file(*each) for each in layout.files(top).items())),
        "create": b'{"errorDetail": {"message": "no registry"}}',
    }

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            body = answers[self.path.partition("?")[0].rpartition("/")[2]]
            self.send_response(200)
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            self.wfile.write(b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body))

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{server.server_port}")
        yield
        server.shutdown()


def test_another_platform_of_a_held_image_needs_no_pull():
    assert open_image("both", "arm64").locate("p").read_text() == "linux/arm64"


def test_a_failed_pull_may_be_told_only_in_detail():
    with pytest.raises(EmutraceError, match=r"could not pull it \(no registry\)"):
        open_image("both", "s390x")
