"""HTTP, against a server of the test's own that misbehaves on request."""

import email.utils
import html
import http.server
import json
import re
import threading
import time
from urllib.parse import quote, unquote

import numpy as np
import pytest
from storage_cases import SAMPLES, assert_same_tree, torch_bytes, warned

import interop
from interop._storage.io import web

pytestmark = pytest.mark.needs("fsspec", "aiohttp")
TREE = {"small": np.arange(3.0), **{f"w{i}": np.full(1 << 17, i, np.float32) for i in range(20)}}
SMALL = {"small": TREE["small"]}


class Handler(http.server.BaseHTTPRequestHandler):
    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content_Length": self.server.lengths and str(len(body)), **headers}.items():
            if value:
                self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command != "HEAD":
            self.server.sent += len(body)
            self.wfile.write(body)

    def is_scripted(self):
        """The next of the answers that are set for this path, or the one for every path."""
        self.server.requests.append((self.command, self.path, self.headers))
        script = self.server.script.get(self.path.partition("?")[0])
        if reply := script.pop(0) if script else self.server.status:
            status, headers = reply if isinstance(reply, tuple) else (reply, {})
            self.answer(status, **headers)
        return reply

    def listing(self, path):
        inside = [name.removeprefix(path) for name in self.server.files if name.startswith(path)]
        names = sorted({"".join(name.partition("/")[:2]) for name in inside})
        links = "".join(f'<a href="{html.escape(quote(name))}">x</a>' for name in ["../", *names])
        self.answer(200 if names else 404, f'<a href="?C=N">sort</a>{links}'.encode())

    def do_GET(self):
        server, path = self.server, unquote(self.path.partition("?")[0])
        if self.is_scripted():
            return None
        if server.lists and path.endswith("/"):
            return self.listing(path)
        if (data := server.files.get(path)) is None:
            return self.answer(404)
        headers = {"ETag": server.etag(), "Last_Modified": server.modified}
        if not (span := server.ranges and re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))):
            return self.answer(200, data, **headers)
        start, body = int(span[1]), data[int(span[1]) : int(span[2]) + 1][: server.most]
        span = server.spans and f"bytes {start}-{start + len(body) - 1}/{len(data)}"
        server.after_range()
        return self.answer(206 if body else 416, body, Content_Range=span, **headers)

    do_HEAD = do_GET

    def do_PUT(self):
        if "Content-Length" not in self.headers:
            return self.answer(411)
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if not self.is_scripted():
            self.server.files[unquote(self.path.partition("?")[0])] = body
            self.answer(201)
        return None

    def log_message(self, *arguments):
        """Silent."""


class Server(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.script, self.requests, self.sent = {}, {}, [], 0
        self.ranges = self.lengths = self.spans = True
        self.status = self.modified = self.most = self.lists = None
        self.etag, self.after_range = lambda: "1", lambda: None
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *failure):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        """A client may hang up once it has the headers."""


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(web, "_FIRST_WAIT", 0.001)
    with Server() as server:
        yield server


@pytest.mark.parametrize(("ranges", "lengths"), [(True, True), (False, True), (False, False)])
def test_http_servers_of_every_ability(server, ranges, lengths):
    interop.save(f"{server.url}/x", TREE)
    server.ranges, server.lengths = ranges, lengths
    assert_same_tree(interop.load(f"{server.url}/x"), TREE)
    assert server.sent < 3 * len(server.files["/x"])


@pytest.mark.parametrize("format", ["safetensors", pytest.param("torch", marks=pytest.mark.needs("torch"))])
def test_keys_fetch_only_their_ranges(server, format):
    data = server.files["/x"] = (
        torch_bytes(interop.to(TREE, "torch")) if format == "torch" else interop.dumps(TREE)
    )
    assert_same_tree(interop.load(f"{server.url}/x", keys=["w7"], to="numpy"), {"w7": TREE["w7"]})
    assert server.sent < TREE["w7"].nbytes + len(data) // 50


def test_a_model_folder_on_a_server_that_lists_nothing(server):
    index = json.dumps({"weight_map": {"small": "part one"}}).encode()
    server.files = {
        "/m/model.safetensors.index.json": index,
        "/m/part one": interop.dumps({"small": TREE["small"]}),
    }
    for path in ("m/", "m/model.safetensors.index.json?signature=1"):
        assert_same_tree(interop.load(f"{server.url}/{path}"), {"small": TREE["small"]})


def test_http_failures_are_told_apart_and_show_no_secret(server):
    url = server.url.replace("//", "//user:hunter2@") + "/x?token=hunter2"
    for server.status, kind in ((404, FileNotFoundError), (403, PermissionError), (500, OSError)):
        with pytest.raises(kind, match=r"127\.0\.0\.1") as caught:
            interop.load(url)
        assert "hunter2" not in str(caught.value)


def test_a_file_that_is_replaced_meanwhile_is_refused(server):
    server.files["/x"], server.etag = interop.dumps(TREE), lambda: str(bool(server.sent))
    with pytest.raises(interop.InteropError, match="replaced while it was read"):
        interop.load(f"{server.url}/x")


@pytest.fixture
def model(server):
    server.files = {
        "/m/model.safetensors": interop.dumps(SMALL),
        "/m/adapter_model.safetensors": interop.dumps({}),
    }
    return f"{server.url}/m/"


@pytest.mark.parametrize(
    ("status", "kind", "tries"), [(401, PermissionError, 1), (429, OSError, 4), (503, OSError, 4)]
)
def test_only_not_found_means_that_a_file_is_absent(server, model, status, kind, tries):
    server.script["/m/model.safetensors"] = [status] * 9
    with pytest.raises(kind, match=str(status)) as caught:
        interop.load(model)
    assert not isinstance(caught.value, FileNotFoundError)
    assert len(server.script["/m/model.safetensors"]) == 9 - tries


def test_a_passing_failure_is_retried_unless_the_wait_is_long(server, model):
    server.script["/m/model.safetensors"] = [503, (429, {"Retry_After": "0"}), 500]
    assert_same_tree(interop.load(model), SMALL)
    server.script["/m/model.safetensors"] = [(429, {"Retry_After": "3600"})]
    with pytest.raises(OSError, match="429"):
        interop.load(model)


@pytest.mark.parametrize("status", [202, 301, 302, 303, 404, 409])
def test_a_save_needs_the_servers_word(server, status):
    server.script["/x"] = [(status, {"Location": "/login"})]
    server.files["/login"] = b"welcome"
    with pytest.raises(OSError, match=f"{status}|no such file"):
        interop.save(f"{server.url}/x", SMALL)
    assert server.files == {"/login": b"welcome"}


@pytest.mark.parametrize("status", [307, 308, 503])
def test_a_save_is_sent_again_where_it_is_asked_for(server, status):
    server.script["/x"] = [(status, {"Location": "/y"})]
    interop.save(f"{server.url}/x", TREE)
    assert server.files == {"/x" if status == 503 else "/y": interop.dumps(TREE)}


def test_credentials_stay_with_their_host(server, monkeypatch):
    import fsspec

    monkeypatch.setitem(fsspec.config.conf, "http", {"headers": {"Authorization": "Bearer 1"}})
    with Server() as other:
        other.files["/y"] = interop.dumps(SMALL)
        server.script["/x"] = [(302, {"Location": f"{other.url}/y?sig=a%2Fb"})]
        assert_same_tree(interop.load(f"{server.url}/x"), SMALL)
    assert [headers["Authorization"] for _, _, headers in server.requests + other.requests] == [
        "Bearer 1",
        None,
    ]
    assert other.requests[0][1] == "/y?sig=a%2Fb"


@pytest.mark.parametrize("dated", [False, True])
def test_without_a_validator_the_values_are_of_one_version(server, dated):
    newer = {name: array + 1 for name, array in TREE.items()}
    server.files["/x"], server.etag = interop.dumps(TREE), lambda: None
    server.modified = dated and email.utils.formatdate(time.time() + 1, usegmt=True)  # too fresh to tell
    server.after_range = lambda: server.files.update({"/x": interop.dumps(newer)})
    assert_same_tree(interop.load(f"{server.url}/x"), newer)


def test_an_old_date_is_a_validator(server):
    server.files["/x"], server.etag = interop.dumps(TREE), lambda: None
    server.modified = email.utils.formatdate(0, usegmt=True)
    assert_same_tree(interop.load(f"{server.url}/x", keys="small"), SMALL)
    assert server.sent < len(server.files["/x"]) // 50


@pytest.mark.parametrize("spans", [True, False])
def test_a_range_may_arrive_in_parts(server, spans):
    server.files["/x"], server.most, server.spans = interop.dumps(TREE), 300_000, spans
    assert_same_tree(interop.load(f"{server.url}/x"), TREE)


def test_an_empty_file_is_called_that(server):
    server.files["/x"] = b""
    with pytest.raises(interop.InteropError, match="It is empty"):
        interop.load(f"{server.url}/x")


def test_a_signed_folder_with_odd_names_is_listed_and_read_as_spelled(server):
    query, server.lists = "?sig=a%2Fb%2B%3D&b=c+d", True
    server.files = {"/a b/my model 100%.safetensors": interop.dumps(SMALL), "/a b/more/extra.pt": b""}
    for folder in ("a b", "a%20b"):
        assert_same_tree(warned("more/extra.pt", interop.load, f"{server.url}/{folder}/{query}"), SMALL)
    assert all(path.endswith(query) for _, path, _ in server.requests)


@pytest.mark.needs("tensorstore")
def test_a_folder_that_its_library_must_open_needs_a_listing(server):
    files = (path for path in (SAMPLES / "orbax").rglob("*") if path.is_file())
    server.files = {f"/{path.relative_to(SAMPLES).as_posix()}": path.read_bytes() for path in files}
    with pytest.raises(OSError, match="does not list the folder"):
        interop.load(f"{server.url}/orbax/")
    server.lists = True
    assert_same_tree(
        interop.load(f"{server.url}/orbax/", to="numpy"), interop.load(SAMPLES / "orbax", to="numpy")
    )


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # blockcache leaks a file
@pytest.mark.parametrize("cache", ["filecache", "blockcache", "simplecache"])
def test_a_cache_spares_the_second_download(server, cache):
    server.files["/x"], url = interop.dumps(TREE), f"{cache}::{server.url}/x?sig=a%2Fb"
    assert_same_tree(interop.load(url), TREE)
    server.sent = 0
    assert_same_tree(interop.load(url), TREE)
    assert server.sent == 0
    assert {path for _, path, _ in server.requests} == {"/x?sig=a%2Fb"}
    server.status = 403
    with pytest.raises(PermissionError):
        interop.load(f"{cache}::{server.url}/y")
