"""Every request here goes to a server that the test runs itself."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import noxsift as nx
from noxsift.sources import download
from tests.result_checks import assert_result_is_portable
from tests.sources.archives import assert_input_error, make_case, write_faers_archive

NAMES = ["aers_ascii_2012q3.zip", "faers_ascii_2012q4.zip", "faers_ascii_2013q1.zip"]


class MirrorHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, name = self.server, self.path.lstrip("/")
        server.requests.append((name, dict(self.headers)))
        fault = server.faults.pop(0) if server.faults else None
        data, status = server.files.get(name), 200
        headers = {"ETag": f'"{hash(data)}"'}
        if data is None or fault in (500, 200):
            data, status = b"<html>Error</html>", fault or 500
            headers = {"Content-Type": "text/html"}
        elif "Range" in self.headers and fault != "no ranges":
            start = int(self.headers["Range"][6:-1])
            if self.headers.get("If-Range") == headers["ETag"]:
                headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
                data, status = data[start:], 206
        self.send_response(status)
        for header in (headers | {"Content-Length": len(data)}).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write({"drop": data[:256], "empty body": b""}.get(fault, data))

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "RETRY_DELAYS", (0, 0))
    monkeypatch.setattr(download, "_CHUNK_BYTES", 64)
    with HTTPServer(("127.0.0.1", 0), MirrorHandler) as server:
        server.requests, server.faults = [], []
        server.files = {
            name: write_faers_archive(
                tmp_path, name[-8:-4].upper(), [make_case(n, isr=n)]
            ).read_bytes()
            for n, name in enumerate(NAMES, start=1)
        }
        server.options = {
            "url": f"http://127.0.0.1:{server.server_port}",
            "out": tmp_path / "downloads",
        }
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def read_downloads(server):
    return {path.name: path.read_bytes() for path in server.options["out"].iterdir()}


def test_download_resumes_after_dropped_connections_and_error_pages(server):
    server.faults = ["drop", 500, "drop", 200, None, "drop", "no ranges"]
    nx.download("faers", from_="2012q3", to="2013Q1", **server.options)
    assert read_downloads(server) == server.files
    ranges = [headers.get("Range") for name, headers in server.requests if name == NAMES[0]]
    assert ranges == [None, "bytes=256-", "bytes=256-", "bytes=512-", "bytes=512-"]
    assert {headers["Accept-Encoding"] for _, headers in server.requests} == {"identity"}
    assert nx.read(server.options["out"]).n_reports == 3


def test_valid_files_are_skipped_and_truncated_ones_replaced(server, tmp_path):
    nx.download("faers", from_="2012q3", to="2013q1", **server.options)
    (server.options["out"] / NAMES[1]).write_bytes(server.files[NAMES[1]][:-40])
    server.requests.clear()
    result = nx.download("faers", from_="2012q3", to="2013q1", **server.options)
    assert result.table["status"].to_list() == ["had it", "downloaded", "had it"]
    assert_result_is_portable(result, tmp_path)
    assert [name for name, _ in server.requests] == [NAMES[1]] and read_downloads(
        server
    ) == server.files


@pytest.mark.parametrize("reissued", [False, True])
def test_later_run_resumes_unless_the_file_has_changed(server, reissued):
    server.faults = ["drop", *["empty body"] * 3]
    with assert_input_error("connection_failed"):
        nx.download("faers", from_="2013q1", to="2013q1", **server.options)
    assert NAMES[2] not in read_downloads(server)
    if reissued:
        server.files[NAMES[2]] = server.files[NAMES[1]]
    nx.download("faers", from_="2013q1", to="2013q1", **server.options)
    assert server.requests[-1][1]["Range"] == "bytes=256-"
    assert read_downloads(server) == {NAMES[2]: server.files[NAMES[2]]}


@pytest.mark.parametrize("content", [None, b"no zip"])
def test_missing_quarter_is_named_and_the_others_are_kept(server, noxsift, content):
    server.files[NAMES[1]] = content
    flags = [f"--{name}={value}" for name, value in server.options.items()]
    result = noxsift("download", "faers", "--from", "2012q3", "--to", "2013q1", *flags)
    assert result.status == 2 and NAMES[1] in result.err
    assert sorted(read_downloads(server)) == [NAMES[0], NAMES[2]]


def test_downloaded_vocabulary_is_usable(server, tmp_path):
    server.files["diana_dictionary.csv"] = b'"drugname";"Substance"\n"zorbex";"warfarin"\n'
    server.files["diana_atc.csv"] = b";Substance;code;primary_code\n1;warfarin;B01AA03;B01AA03\n"
    nx.download("vocab", **server.options)
    files = {name: server.options["out"] / f"diana_{name}.csv" for name in ("dictionary", "atc")}
    archive = write_faers_archive(tmp_path, "20Q1", [make_case(1, drugs=["ZORBEX."])])
    assert nx.cases(archive, drug="B01", **files).table.height == 1


@pytest.mark.parametrize("period", [("2003q4", "2004q1"), ("2015q1", "2014q4"), ("2013q5", "2014")])
def test_invalid_period_is_rejected_before_any_request(server, period):
    with pytest.raises(nx.InputError, check=lambda error: error.parameter == "from_"):
        nx.download("faers", from_=period[0], to=period[1], **server.options)
    assert not server.requests


def test_existing_file_with_other_content_is_backed_up(server):
    server.options["out"].mkdir()
    user_files = {NAMES[2]: b"user data", f".{NAMES[2]}.part": b"another program's download"}
    for name, content in user_files.items():
        (server.options["out"] / name).write_bytes(content)
    nx.download("faers", from_="2013q1", to="2013q1", **server.options)
    expected = {NAMES[2]: server.files[NAMES[2]], f"{NAMES[2]}.1.bak": b"user data"}
    assert read_downloads(server) == user_files | expected
