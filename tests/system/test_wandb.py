"""The extension `wandb`. The real client runs offline (see conftest.py), and a mock stands in for the service."""

import json
import socket
import struct
import sys
from unittest import mock

import pytest
import wandb
from wandb.proto.wandb_internal_pb2 import Record

from tests.toy import call, metrics_of, outcome, refusal

RUN = {"extensions": "wandb", "dashboard_interval": 2}


@pytest.fixture(scope="module")
def plain(toy, tmp_path_factory):
    toy.train(folder := tmp_path_factory.mktemp("plain"))
    return outcome(folder)


@pytest.fixture
def offline(tmp_path, monkeypatch):
    for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    yield
    wandb.teardown()


def records(path):
    """Reads what the client keeps for `wandb sync`: a LevelDB log, of which a short run fills only the first block."""
    data, start, found = path.read_bytes(), 7, []
    while start < len(data):
        _, size, kind = struct.unpack_from("<IHB", data, start)
        assert kind == 1
        found.append(Record.FromString(data[start + 7 : start + 7 + size]))
        start += 7 + size
    return found


def as_dict(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def test_a_resumed_run_continues_its_run_with_the_metrics_and_settings(toy, tmp_path, offline, plain):
    folder = tmp_path / "model"
    for limit in (4, 12, 12):  # the last finds nothing to do
        toy.train(folder, **RUN, max_updates=limit)
        wandb.teardown()
        for number, part in enumerate(folder.glob("wandb/offline-*")):  # two within a second would get one name
            part.rename(part.with_name(f"{limit:02}-{number}"))
    parts = list(map(records, sorted(folder.glob("wandb/*/*.wandb"))))
    first, second = (next(each.run for each in part if each.HasField("run")) for part in parts)
    assert (first.run_id, first.project, first.display_name) == (second.run_id, "sockeye-lite", "model")
    settings = as_dict(second.config.update)
    assert (settings["initial-learning-rate"], settings["max-updates"]) == (0.003, 12)
    rows = [as_dict(each.history.item) for part in parts for each in part if each.HasField("history")]
    assert [row["_step"] for row in rows if row["update/loss"] > 0] == [2, 4, 6, 8, 10, 12]
    sent = [row["checkpoint/perplexity-val"] for row in rows[1::2]]
    assert sent == [row["perplexity-val"] for row in metrics_of(folder)]
    assert outcome(folder) == plain and not any(path.is_symlink() for path in folder.rglob("*"))


def test_neither_a_folder_nor_the_host_is_sent(toy, tmp_path, offline, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "secret-host")
    toy.train(tmp_path, **RUN, max_updates=2, monitor=f"more={toy.val_source},{toy.val_target}")
    wandb.teardown()
    (path,) = tmp_path.glob("wandb/*/*.wandb")
    sent, kinds = path.read_bytes(), {each.WhichOneof("record_type") for each in records(path)}
    assert b"train.src" in sent and b"more=val.src,val.trg" in sent
    assert not [each for each in (tmp_path.parent, sys.prefix, "secret-host") if str(each).encode() in sent]
    assert not kinds & {"environment", "stats", "files"}  # the client's own process fills these with such names


def test_the_client_reports_no_errors_unasked(toy, tmp_path, monkeypatch):
    monkeypatch.delenv("WANDB_ERROR_REPORTING")
    reports, service = [], mock.Mock(init=lambda **_: mock.Mock(step=0))
    monkeypatch.setattr(
        "sockeye_lite.training.extensions.dashboards.import_extra",
        lambda *_: reports.append(wandb.env.error_reporting_enabled()) or service,
    )
    toy.train(tmp_path, **RUN, max_updates=1)
    assert reports == [False]


def test_updates_that_the_service_has_are_not_sent_again_and_a_new_run_gets_a_new_id(toy, tmp_path):
    with mock.patch.object(wandb, "init", return_value=mock.Mock(step=7)) as init:
        toy.train(tmp_path, **RUN)
        assert [each.kwargs["step"] for each in init.return_value.log.call_args_list] == [8, 10, 12]
        toy.train(tmp_path, **RUN, overwrite_output=True, max_updates=1)
    assert len({each.kwargs["id"] for each in init.call_args_list}) == 2


@pytest.mark.parametrize("failing", ["init", "log", "finish"])
def test_a_failure_of_the_service_changes_nothing_but_the_log(toy, tmp_path, plain, failing):
    service = mock.Mock(step=0)
    service.init.return_value = service
    getattr(service, failing).side_effect = wandb.errors.CommError("the service is down")
    with mock.patch.object(wandb, "init", service.init):
        result = call("train", *toy.flags(tmp_path, **RUN))
    assert result.returncode == 0 and result.stderr.count("the service is down") == 1
    assert outcome(tmp_path) == plain and service.finish.called == (failing != "init")


def test_a_missing_extra_is_named(toy, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    assert "[wandb]" in refusal(call("train", *toy.flags(tmp_path / "model", **RUN)))
