"""`check` on folders, Hub ids and classes."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import torch
from transformers import LlamaConfig, LlamaForCausalLM, MistralConfig, MistralForCausalLM

from compilezoo.results.record import RunRecord
from helpers import broken_entry, write_registry
from one_server import share_server
from pages import ROOT, code_blocks, commands
from pytest_process import PYTHONPATH, run_command

SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 4}
REMOTE_CODE = """
import os, pathlib
from transformers import LlamaForCausalLM, PreTrainedConfig

pathlib.Path(os.environ["BROKEN_MODELS_SCRATCH"], "ran").touch()


class OldStyleConfig(PreTrainedConfig):
    model_type = "old_style"

    def __init__(self, vocab_size=32000, hidden_size=4096, intermediate_size=11008, num_hidden_layers=32,
                 num_attention_heads=32, max_position_embeddings=2048, peeks=False, **others):
        self.vocab_size, self.hidden_size, self.intermediate_size = vocab_size, hidden_size, intermediate_size
        self.num_hidden_layers, self.max_position_embeddings = num_hidden_layers, max_position_embeddings
        self.num_attention_heads = self.num_key_value_heads = num_attention_heads
        self.peeks, self.hidden_act, self.rms_norm_eps, self.attention_dropout = peeks, "silu", 1e-6, 0.0
        self.attention_bias = self.mlp_bias = False
        self.pad_token_id, self.rope_parameters = 0, {"rope_type": "default", "rope_theta": 1e4}
        super().__init__(**others)


class OldStyleForCausalLM(LlamaForCausalLM):
    config_class = OldStyleConfig

    def __init__(self, config):
        super().__init__(config)
        if config.peeks:
            self.lm_head.register_forward_hook(lambda _, __, logits: logits if logits.sum() > 0 else logits + 0)
"""


@pytest.fixture
def check(cli, zoo, monkeypatch, tmp_path):
    """The command, on the tests' shared fork server."""

    def run(*arguments):
        code, output = cli("check", *arguments, "--json=run.json")
        record = tmp_path / "run.json"
        return code, output, RunRecord.read(record).results if record.exists() else None

    share_server(monkeypatch, zoo)
    return run


@pytest.fixture
def folder(tmp_path):
    torch.manual_seed(0)
    LlamaForCausalLM(LlamaConfig(vocab_size=200, **SIZES)).bfloat16().save_pretrained(tmp_path / "my-model")
    return tmp_path / "my-model"


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_the_manuals_commands_check_a_folder_shrunk_and_real(check, folder):
    runs = [check(*command[2:]) for command in commands(code_blocks("own-models.md", "sh")[0])]
    assert [(code, result.variant, result.graphs) for code, _, (result,) in runs] == [
        (0, "config:./my-model", 1),
        (0, "config:./my-model/config.json", 0),
        (0, "weights:./my-model", 1),
    ]
    (_, _, (shrunk,)), _, (_, output, (real,)) = runs
    assert shrunk.speed is None
    assert min(dict(real.speed).values()) > 0
    assert f"eager {real.speed.eager_tokens_per_second}, compiled {real.speed.compiled_tokens_per_second}" in output


@pytest.mark.parametrize("option", ["--scenario=beam", "--dtype=bfloat16"])
def test_real_weights_go_with_other_scenarios_and_dtypes(check, folder, option):
    code, _, (result,) = check("my-model", "--backend=none", "--real-weights", option)
    assert (code, result.outcome, result.speed) == (0, "pass", None)


def test_a_switch_in_the_config_decides_the_verdict(check, folder):
    edit_config(folder, rope_parameters={"rope_type": "dynamic", "rope_theta": 1e4, "factor": 2.0})
    code, output, (result,) = check("my-model", "--backend=eager")
    assert (code, str(result.failure.pin)) == (1, "graph_break at dynamo")
    assert "reproduce  compilezoo check my-model --backend eager --seed 0 --registry" in output
    assert "compilezoo tag" not in output


def test_real_weights_are_the_checkpoints_own(check, folder):
    model = LlamaForCausalLM.from_pretrained(folder)
    model.lm_head.weight.data.fill_(torch.nan)
    model.save_pretrained(folder)
    code, output, _ = check("my-model", "--backend=none", "--real-weights")
    assert (code, "not finite" in output, "--seed 0 --real-weights" in output) == (3, True, True)


def test_a_real_window_is_made_to_roll_and_the_note_says_so(check, tmp_path):
    MistralForCausalLM(MistralConfig(vocab_size=99, num_key_value_heads=2, **SIZES)).save_pretrained(tmp_path / "m")
    code, output, _ = check("./m", "--backend=none", "--real-weights")
    assert code == 0
    assert "sliding_window is narrowed from 4096 to 8" in output
    assert "padded from 99" in output


def test_remote_code_runs_only_with_the_flag(check, folder, scratch):
    (folder / "old_style.py").write_text(REMOTE_CODE)
    classes = {"AutoConfig": "old_style.OldStyleConfig", "AutoModelForCausalLM": "old_style.OldStyleForCausalLM"}
    edit_config(folder, auto_map=classes)
    code, output, _ = check("my-model", "--backend=none", "--real-weights")
    assert (code, "this is transformers' class" in output) == (0, True)

    config = {"model_type": "old_style", "auto_map": classes, "hidden_size": 8192, "peeks": True}
    (folder / "config.json").write_text(json.dumps(config))
    code, output, _ = check("my-model", "--backend=eager")
    assert (code, "needs --trust-remote-code" in output, (scratch / "ran").exists()) == (2, True, False)

    code, _, (result,) = check("my-model", "--backend=eager", "--trust-remote-code")
    assert (code, result.architecture, result.failure.kind) == (1, "OldStyleForCausalLM", "graph_break")
    assert (scratch / "ran").exists()


def test_a_class_needs_no_entry(check):
    code, _, results = check("broken_models:Healthy", "broken_models:WrongStaticCache", "--backend=none")
    assert (code, [result.outcome for result in results]) == (1, ["pass", "fail"])


@pytest.mark.parametrize(
    ("arguments", "expected_code", "message"),
    [
        (["broken_models:Helthy"], 2, "Did you mean 'Healthy'?"),
        (["no_such_module:Model"], 2, "cannot import no_such_module"),
        (["broken_models:scratch"], 2, "not a subclass"),
        (["./absent"], 2, "no such file or folder"),
        (["my-model/confg.json"], 2, "no such file or folder"),
        (["./registry"], 2, "config.json: cannot read"),
        (["llama", "--real-weights"], 2, "has no weights"),
        (["my-model", "--variant=yarn"], 2, "no such variant"),
    ],
)
def test_a_bad_target_gets_one_line(check, folder, capsys, arguments, expected_code, message):
    capsys.readouterr()
    code, output, results = check(*arguments)
    assert (code, len(output.splitlines()), results) == (expected_code, 1, None)
    assert message in output


def test_bad_weights_get_one_line(check, folder, capsys):
    capsys.readouterr()
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    cut = check("my-model", "--real-weights")
    edit_config(folder, hidden_size=2**18, intermediate_size=2**20, num_hidden_layers=8)
    weights.rename(folder / "pytorch_model.bin")
    huge = check("my-model", "--real-weights")
    (folder / "pytorch_model.bin").unlink()
    runs = [cut, huge, check("my-model", "--real-weights")]
    for (code, output, _), (expected_code, message) in zip(
        runs, [(2, "cut short"), (3, "too large for memory"), (2, "holds no weights")], strict=True
    ):
        assert (code, len(output.splitlines()), message in output) == (expected_code, 1, True), output


def hub_settings(port, tmp_path):
    hub = {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "0"}
    hub |= {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_ETAG_TIMEOUT": "3", "HF_TOKEN": "", "no_proxy": "127.0.0.1"}
    return hub


def check_on_hub(port, tmp_path, **settings):
    return run_command("compilezoo", "check", "someone/model", cwd=tmp_path, **hub_settings(port, tmp_path) | settings)


@pytest.mark.parametrize("listens", [False, True], ids=["closed", "silent"])
def test_an_unreachable_hub_exits_3(tmp_path, listens):
    with socket.socket() as hub:
        hub.bind(("127.0.0.1", 0))
        if listens:
            hub.listen()
        code, output = check_on_hub(hub.getsockname()[1], tmp_path, HF_HUB_ETAG_TIMEOUT="1")
    assert (code, len(output.splitlines()), "cannot be reached" in output) == (3, 1, True), output


def test_the_cache_stands_in_for_an_unreachable_hub(tmp_path):
    cached = tmp_path / "hub" / "models--someone--model"
    for name, content in {"refs/main": "a" * 40, f"snapshots/{'a' * 40}/config.json": "{}"}.items():
        (cached / name).parent.mkdir(parents=True)
        (cached / name).write_text(content)
    with socket.socket() as hub:
        hub.bind(("127.0.0.1", 0))
        code, output = check_on_hub(hub.getsockname()[1], tmp_path)
    assert (code, f"{'a' * 40}/config.json: model_type: is missing" in output) == (2, True), output


@pytest.mark.parametrize(
    ("status", "error_code", "expected_code", "message"),
    [
        (404, "RepoNotFound", 2, "no such model"),
        (403, "GatedRepo", 2, "is gated"),
        (503, "", 3, "cannot be reached"),
        (404, "RevisionNotFound", 2, "has no revision"),
        (429, "", 3, "rate limit"),
        (500, "", 3, "server error"),
    ],
)
def test_a_refusing_hub_gets_one_line(tmp_path, status, error_code, expected_code, message):
    class Refuses(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.send_header("X-Error-Code", error_code)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Refuses) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        code, output = check_on_hub(server.server_port, tmp_path)
        server.shutdown()
    assert (code, len(output.splitlines()), message in output) == (expected_code, 1, True), output


@pytest.mark.parametrize(
    ("refused", "message"), [("model.safetensors", "refuses its model.safetensors (HTTP 403)"), ("/api/", "HTTP 403")]
)
def test_weights_that_the_hub_refuses_are_not_taken_for_missing(tmp_path, refused, message):
    commit = "a" * 40
    cached = tmp_path / "hub" / "models--someone--model"
    for name, content in {"refs/main": commit, f"snapshots/{commit}/config.json": "{}"}.items():
        (cached / name).parent.mkdir(parents=True)
        (cached / name).write_text(content)

    class RefusesSome(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(403 if refused in self.path else 200)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(b'{"id": "someone/model", "siblings": [{"rfilename": "model.safetensors"}]}')

    with HTTPServer(("127.0.0.1", 0), RefusesSome) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        fetch = "from compilezoo.workflows.hub import fetch_weights; fetch_weights('someone/model')"
        environment = os.environ | hub_settings(server.server_port, tmp_path)
        ended = subprocess.run(
            [sys.executable, "-c", fetch], env=environment, capture_output=True, text=True, check=False
        )
        server.shutdown()
    last_line = ended.stderr.splitlines()[-1]
    assert ("UsageError" in last_line, message in last_line) == (True, True), ended.stderr


@pytest.mark.slow
def test_a_hub_id_downloads_no_weights_by_default(tmp_path):
    models = [
        "distilbert/distilgpt2",
        "google-t5/t5-small",
        "openai/whisper-tiny",
        "google/flan-t5-small",
    ]
    code, output = run_command("compilezoo", "check", *models, "--backend=none", cwd=tmp_path, HF_HUB_CACHE="hub")
    assert (code, "4 pass" in output) == (0, True), output
    assert {path.name for path in tmp_path.glob("hub/*/snapshots/*/*")} == {"config.json", "generation_config.json"}


@pytest.mark.slow
def test_another_repository_gets_the_suite_for_its_own_models(tmp_path):
    project = shutil.copytree(ROOT / "examples" / "own_models", tmp_path / "project")
    suite, listed, checked = [
        run_command(*command, cwd=project) for command in commands(code_blocks("own-models.md", "sh")[1])
    ]
    assert (suite[0], "3 in all: 2 pass, 0 flaky, 1 fail (1 as recorded)" in suite[1]) == (0, True), suite[1]
    assert [line.split()[0] for line in listed[1].splitlines()] == ["architecture", "CheckedForCausalLM"]
    assert (checked[0], "CappedForCausalLM.uncapped" in checked[1], "2 pass" in checked[1]) == (0, True, True)


@pytest.mark.slow
def test_a_run_that_stops_at_its_first_failure_exits_1(tmp_path):
    write_registry(tmp_path / "registry", broken_entry("WrongStaticCache") + broken_entry("Raises"))
    options = ["--registry=registry", "--zoo-arch=WrongStaticCache,Raises", "--zoo-backend=none", "-x", "-n1"]
    assert run_command("compilezoo", "run", *options, cwd=tmp_path, PYTHONPATH=PYTHONPATH)[0] == 1
