"""Downloads, from servers on loopback."""

import hashlib
import http.server
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from nptn_jax import InputError, load_dataset
from nptn_jax._src.data import cifar10, downloads, mnist
from tests.data.test_builtin import CIFAR_TAR, HTML, MNIST_GZ

CONTENT = bytes(range(256)) * 400


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves `files` by path. It honours ranges, and hangs up after `most` bytes."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            start = int(self.headers["Range"][6:-1]) * served.ranges
            served.requests.append((self.path, start))
            if self.path not in served.files:
                return self.send_error(503)
            rest = served.files[self.path][start:]
            self.send_response(206 if served.ranges else 200)
            self.send_header("Content-Length", str(len(rest)))
            self.end_headers()
            self.wfile.write(rest[: served.most])

    monkeypatch.setenv("NPTN_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(downloads, "PAUSES", (0,) * 4)
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as served:
        served.files, served.requests, served.most, served.ranges = {}, [], None, True
        threading.Thread(target=served.serve_forever, args=(0.01,)).start()
        yield served
        served.shutdown()


def item(server, name="file", content=CONTENT, mirror=False):
    url = f"http://127.0.0.1:{server.server_port}"
    mirrors = (f"{url}/mirror/{name}",) * mirror
    return downloads.Download(f"{url}/{name}", f"md5:{hashlib.md5(content).hexdigest()}", mirrors)


def fetch(download):
    return (downloads.download("set", [download]) / "set" / "file").read_bytes()


@pytest.mark.parametrize(("module", "files"), [(mnist, MNIST_GZ), (cifar10, CIFAR_TAR)])
def test_a_download_happens_once_and_a_bad_one_is_not_kept(
    module, files, server, tmp_path, monkeypatch
):
    name, first = module.__name__.rsplit(".", 1)[1], next(iter(files))
    monkeypatch.setattr(module, "DOWNLOADS", [item(server, *pair) for pair in files.items()])
    for bad in (HTML, files[first][:-50]):
        server.files = {f"/{first}": bad}
        with pytest.raises(InputError, match=rf"(?s)could not download {first}.*Put these files"):
            load_dataset(name)
        assert not list(tmp_path.rglob(f"{first}*"))
    server.files = {f"/{key}": content for key, content in files.items()}
    downloaded = load_dataset(name)
    server.files = {}
    assert load_dataset(name).checksum == downloaded.checksum


def test_a_connection_that_keeps_breaking_is_resumed(server):
    server.files, server.most = {"/file": CONTENT}, 2**14
    assert fetch(item(server)) == CONTENT
    assert [start for _, start in server.requests] == list(range(0, len(CONTENT), 2**14))


@pytest.mark.parametrize("ranges", [True, False])
def test_a_later_call_goes_on_from_a_failed_one(ranges, server):
    server.files, server.most, server.ranges = {"/file": CONTENT}, 2**15, False
    with pytest.raises(InputError, match="could not download"):
        fetch(item(server))
    server.most, server.ranges = None, ranges
    assert fetch(item(server)) == CONTENT
    assert server.requests[-1] == ("/file", 2**15 * ranges)


@pytest.mark.parametrize("official", [{}, {"/file": HTML}], ids=["down", "wrong"])
def test_a_mirror_takes_over(official, server):
    server.files = {"/mirror/file": CONTENT} | official
    assert fetch(item(server, mirror=True)) == CONTENT


def test_jobs_that_start_together_download_once(server):
    server.files = {"/file": CONTENT}
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(fetch, [item(server)] * 4)) == {CONTENT}
    assert len(server.requests) == 1
