import io
import shutil
import threading
import urllib.request
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

import pytest


@pytest.fixture(autouse=True)
def restrict_to_loopback(monkeypatch):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def urlopen(url, timeout):
        assert urlsplit(url).hostname == '127.0.0.1', f'a test requested {url}'
        return opener.open(url, timeout=timeout)

    monkeypatch.setattr(urllib.request, 'urlopen', urlopen)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.lstrip('/')
        self.server.requests.append(name)
        if name not in self.server.files:
            return self.send_error(404)
        body = self.server.files[name]
        self.send_response(200)
        self.send_header('Content-Length', str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if self.server.truncate_responses else body)

    def log_message(self, *args):
        pass


@pytest.fixture
def server():
    """Serves `server.files`, by path, at `server.url`."""
    with HTTPServer(('127.0.0.1', 0), Handler) as server:
        server.files, server.requests, server.truncate_responses = {}, [], False
        server.url = f'http://127.0.0.1:{server.server_port}'
        thread = threading.Thread(target=server.serve_forever, args=(0.005,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.fixture
def create_zip():
    def create_zip(files):
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, 'w') as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        return buffer.getvalue()

    return create_zip


@pytest.fixture
def copy_real_data(real_data, tmp_path):
    """Copies a directory of real data to the `raw_dir` of the data set `name`."""

    def copy_real_data(directory, name):
        shutil.copytree(
            real_data / directory, tmp_path / name / 'raw', copy_function=shutil.copyfile
        )
        return tmp_path

    return copy_real_data


@pytest.fixture
def unsafe_object(tmp_path):
    """An object whose pickle creates the directory `path` on an unrestricted load."""

    class UnsafeObject:
        path = tmp_path / 'executed'

        def __reduce__(self):
            return shutil.copytree, (str(tmp_path / 'source'), str(self.path))

    (tmp_path / 'source').mkdir()
    return UnsafeObject()
