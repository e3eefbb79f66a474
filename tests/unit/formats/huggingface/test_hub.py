"""hf:ORG/NAME, against a small stand-in for the hub on 127.0.0.1."""

import hashlib
import http.server
import json
import os
import re
import socket
import subprocess
import sys
import threading
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants

from sockeye_lite.core import safe_yaml
from sockeye_lite.core.errors import InputError
from sockeye_lite.formats import load_model
from sockeye_lite.formats.huggingface import hub as client
from tests.pretrained import FOLDER, copy_of, edit_json, expected
from tests.toy import as_flags, call, refusal, write_lines

REFUSALS = {"gated": (403, "GatedRepo"), "missing": (404, "RepoNotFound"), "blocked": (403, "")}


class Hub(http.server.BaseHTTPRequestHandler):
    """Serves each of `server.models`, a mapping of file names to contents, as org/NAME."""

    def do_HEAD(self):
        self.do_GET()

    def do_CONNECT(self):
        """As a proxy, it refuses everything."""
        self.send_error(403)

    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        self.server.requests.append(path)
        name, action, revision, file = re.search(r"/org/([^/]+)/?([^/]*)/?([^/]*)/?(.*)", path).groups()
        if self.server.silent:
            return self.server.closing.wait(60)
        if name in REFUSALS:
            return self.answer(b"{}", *REFUSALS[name])
        if revision not in ("", "main", "v1", self.server.commit):
            return self.answer(b"{}", 404, "RevisionNotFound")
        files = self.server.models[name]
        if action == "resolve":
            self.server.fetched.add(file)
            return self.answer(files[file]) if files.get(file) else self.answer(b"", 404, "EntryNotFound")
        siblings = [{"rfilename": each} for each in files]
        return self.answer(json.dumps({"id": f"org/{name}", "sha": self.server.commit, "siblings": siblings}).encode())

    def answer(self, content, status=200, error=""):
        self.send_response(status)
        headers = {"Content-Length": len(content), "ETag": hashlib.sha1(content).hexdigest()}
        for key, value in (headers | {"X-Repo-Commit": self.server.commit, "X-Error-Code": error}).items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(content * (self.command == "GET"))

    def log_message(self, *_):
        pass


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def point_at(port, monkeypatch):
    endpoint = f"http://127.0.0.1:{port}"
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", endpoint + "/{repo_id}/resolve/{revision}/{filename}")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.models = {name: files_of(FOLDER / name) for name in ("t5", "mt5", "marian", "bart")}
    server.requests, server.fetched = [], set()
    server.commit, server.silent, server.closing = "1" * 40, False, threading.Event()
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    point_at(server.server_port, monkeypatch)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name, value in (
        ("HF_HUB_CACHE", str(tmp_path / "cache")),
        ("HF_HUB_OFFLINE", False),
        ("HF_HUB_DISABLE_IMPLICIT_TOKEN", True),
    ):
        monkeypatch.setattr(constants, name, value)
    yield server
    server.closing.set()
    server.shutdown()
    server.server_close()


@pytest.fixture
def disconnect(hub, monkeypatch):
    """Points the library at a port of our own on which nothing listens."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield lambda: point_at(closed.getsockname()[1], monkeypatch)


@pytest.mark.parametrize("name", ["t5", "mt5", "marian"])
def test_only_the_needed_files_are_downloaded_and_then_the_cache_serves(name, hub, disconnect):
    needed = set(hub.models[name])
    others = ["tf_model.h5", "flax_model.msgpack", "onnx/model.onnx", "onnx/config.json", "training_args.bin"]
    hub.models[name] = dict.fromkeys([*others, "pytorch_model.bin"], b"other") | hub.models[name]
    assert load_model(f"hf:org/{name}@v1").config == load_model(FOLDER / name).config
    assert hub.fetched == needed
    disconnect()
    assert load_model(f"hf:org/{name}@v1").config == load_model(FOLDER / name).config


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("hf:org/gated", "is gated. Accept its terms"),
        ("hf:org/missing", "was not found on the hub"),
        ("hf:org/blocked", "HTTP status 403"),
        ("hf:org/t5@v2", "has no such revision"),
        ("hf:org/../t5", "is not of the form"),
        ("hf:", "is not of the form"),
    ],
)
def test_each_failure_has_its_own_message(name, message, hub):
    assert message in refusal(call("translate", "-m", name, "-i", FOLDER / "bart" / "merges.txt"))


def test_a_first_download_says_so_and_nothing_else(hub):
    result = call("export", "-m", "hf:org/marian", "--format", "sockeye-lite", "-o", constants.HF_HUB_CACHE + ".out")
    assert result.stderr.splitlines()[0] == "Downloading hf:org/marian." and len(result.stderr.splitlines()) == 2


def test_the_cache_serves_if_the_hub_never_answers(hub, monkeypatch):
    folder, hub.silent = client.download("hf:org/t5"), True
    for name in ("_TIMEOUT", "_TIMEOUT_IF_CACHED"):
        monkeypatch.setattr(client, name, 0.05)
    assert client.download("hf:org/t5") == folder
    with pytest.raises(InputError, match=r"not in the cache, and the hub cannot be reached \(timed out"):
        client.download("hf:org/bart")


def test_the_cache_serves_if_a_proxy_refuses(hub):
    client.download("hf:org/t5")
    settings = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    address = f"127.0.0.1:{hub.server_port}"
    settings |= {"https_proxy": f"http://{address}", "HF_ENDPOINT": f"https://{address}", "HF_HUB_OFFLINE": "0"}
    settings |= {"HF_HUB_CACHE": constants.HF_HUB_CACHE, "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
    command = [sys.executable, "-m", "sockeye_lite.cli.translate", "-m", "hf:org/t5", "--use-cpu", "--threads", "1"]
    result = subprocess.run(command, input="a dog\n", env=settings, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0 and "(403 Forbidden), so the cache does" in result.stderr


def test_a_new_version_replaces_the_cached_one_only_when_it_is_whole(hub, disconnect):
    old, weights = client.download("hf:org/t5"), hub.models["t5"]["model.safetensors"]
    hub.commit, hub.models["t5"]["model.safetensors"] = "2" * 40, None
    assert client.download("hf:org/t5") == client.download("hf:org/t5") == old
    hub.models["t5"]["model.safetensors"] = weights
    new = client.download("hf:org/t5")
    disconnect()
    assert client.download("hf:org/t5") == new != old


def test_a_missing_network_is_named(disconnect):
    disconnect()
    with pytest.raises(InputError, match="hf:org/t5 is not in the cache, and the hub cannot be reached"):
        load_model("hf:org/t5")


def test_another_family_is_refused_before_its_weights_are_downloaded(hub):
    hub.models["t5"]["config.json"] = b'{"model_type": "gpt2"}'
    with pytest.raises(InputError, match="hf:org/t5 has the model_type gpt2"):
        load_model("hf:org/t5")
    assert "model.safetensors" not in hub.fetched


def test_only_an_adapter_from_the_hub_fetches_its_base(hub, tmp_path):
    folder = copy_of("lora", tmp_path)
    edit_json(folder / "adapter_config.json", base_model_name_or_path="org/bart")
    with pytest.raises(InputError, match="base model org/bart is neither a folder nor"):
        load_model(folder)
    assert not hub.requests
    hub.models["lora"], name = files_of(folder), "decoder.layers.0.ffn.up.weight"
    for model in (load_model("hf:org/lora"), load_model(folder)):
        assert (model.weights[name] == load_model(FOLDER / "lora").weights[name]).all()


def test_a_run_records_the_name_as_it_is_and_resumes_without_the_hub(hub, tmp_path):
    text = {side: write_lines(tmp_path / side, expected("t5")[f"{side}s"]) for side in ("source", "target")}
    flags = as_flags({**text, "params": "hf:org/t5", "output": tmp_path / "child", "threads": 1})
    assert call("train", *flags, "--max-updates", 1).returncode == 0
    assert safe_yaml.load_mapping(tmp_path / "child" / "args.yaml")["params"] == "hf:org/t5"
    hub.requests.clear()
    assert call("train", *flags, "--max-updates", 2).returncode == 0
    assert not hub.requests
