"""What --zoo-changed and --zoo-resume may keep, with real models in a copy of transformers that the tests edit."""

import re
import shutil
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import psutil
import pytest
import transformers  # noqa: F401 - once imported, its search path holds Path objects

from compilezoo.protocol.requests import Limits
from compilezoo.registry.loading import load_registry
from compilezoo.results.result import Case, Imports
from compilezoo.runner.cases import request_for
from compilezoo.runner.fingerprint import Sources
from compilezoo.runner.reuse import ResultCache
from compilezoo.runner.run import Run, RunSettings
from compilezoo.runner.servers import Servers
from compilezoo.runner.store import Store
from edited_transformers import edited, importing_from, link_transformers, with_a_line_in
from helpers import broken_entry, false, write_registry
from one_server import Borrowed

LLAMA, GPT2, MISTRAL = "LlamaForCausalLM", "GPT2LMHeadModel", "MistralForCausalLM"
ENTRIES = "".join(
    [
        broken_entry("WrongOnSecondCall", false("mismatch", "static_cache")),
        broken_entry("WrongStaticCache"),
        broken_entry("Raises"),
        broken_entry("Segfaults", false("crash", "static_cache")),
    ]
)
REUSABLE = {LLAMA, GPT2, MISTRAL, "WrongOnSecondCall"}
NAMES = [*sorted(REUSABLE), "WrongStaticCache", "Raises", "Segfaults"]


def case(name, **changes):
    return Case(architecture=name, backend="none", **changes)


class Workspace:
    def __init__(self, folder, servers):
        self.folder, self.transformers, self._servers = folder, folder / "src" / "transformers", servers
        link_transformers(self.transformers)
        self.registry = load_registry(write_registry(folder / "registry", ENTRIES))
        with self.cache(on_first_server=True) as cache:
            self.results = {name: cache.run_case(case(name))[0] for name in NAMES}

    @contextmanager
    def cache(self, registry=None, store="store", on_first_server=False, **settings):
        """The first server imported the library before any edit. Its forks import each model afresh."""
        servers = Borrowed(self._servers) if on_first_server else Servers()
        with (
            importing_from(self.transformers),
            Run(registry or self.registry, RunSettings(retries=0, **settings), servers) as run,
        ):
            yield ResultCache(run, Store(self.folder / store))

    def reused(self, **options):
        with self.cache(**options) as cache:
            return reused_by(cache)


def reused_by(cache):
    return {name for name in NAMES if isinstance(cache.reuse(case(name)), tuple)}


@pytest.fixture(scope="module")
def workspace(tmp_path_factory, warm_store):
    folder = tmp_path_factory.mktemp("reuse")
    warm_store(folder / "store")
    with closing(Servers()) as servers:
        yield Workspace(folder, servers)


def test_only_expected_results_are_reused_and_no_process_starts(workspace):
    before = set(psutil.Process().children())
    with workspace.cache() as cache:
        assert reused_by(cache) == REUSABLE
        assert cache.reuse(case(LLAMA))[0] == workspace.results[LLAMA].model_copy(update={"reused": True})
        assert cache.reuse(case("WrongOnSecondCall"))[1].status == "known failure"
        assert cache.reuse(case(LLAMA, seed=1)) == "there was no earlier result"
        assert set(psutil.Process().children()) <= before


@pytest.fixture
def same_survey(workspace, monkeypatch):
    """Spares an import of torch for each edit."""
    with workspace.cache() as cache:
        survey = cache.run.servers.survey()
    monkeypatch.setattr("compilezoo.runner.sandbox.Sandbox.survey", lambda _: survey)


@pytest.mark.usefixtures("same_survey")
@pytest.mark.parametrize(
    ("file", "function", "still_reused"),
    [
        ("generation/utils.py", "GenerationMixin._beam_search", REUSABLE),
        ("generation/utils.py", "GenerationMixin._sample", set()),
        ("cache_utils.py", "StaticSlidingWindowLayer.update", REUSABLE - {MISTRAL}),
        ("models/gpt2/modeling_gpt2.py", "GPT2ForTokenClassification.forward", REUSABLE),
        ("models/gpt2/modeling_gpt2.py", "GPT2MLP.forward", REUSABLE - {GPT2}),
    ],
)
def test_an_edit_to_a_function_reruns_the_cases_that_ran_it(workspace, file, function, still_reused):
    path = workspace.transformers / file
    with edited(path, with_a_line_in(path, function)), workspace.cache(on_first_server=True) as cache:
        assert reused_by(cache) == still_reused
        assert {cache.reuse(case(name)) for name in REUSABLE - still_reused} <= {f"{function} changed"}


@pytest.mark.slow
@pytest.mark.usefixtures("same_survey")
@pytest.mark.parametrize(
    ("entry", "still_reused"),
    [
        ('("brand_new", "BrandNewConfig")', REUSABLE),
        ('("gpt2", "BrandNewConfig")', REUSABLE - {GPT2}),
        ('("brand_new", "GPT2Config")', REUSABLE - {GPT2}),
        ('("gpt2_assistant", "BrandNewConfig")', REUSABLE - {GPT2}),
    ],
)
def test_a_line_in_an_auto_mapping_reruns_the_models_that_it_names(workspace, entry, still_reused):
    path = workspace.transformers / "models/auto/auto_mappings.py"
    with edited(path, path.read_text().replace("    [\n", f"    [\n        {entry},\n", 1)):
        assert workspace.reused() == still_reused


def test_a_function_that_only_dynamo_reads_counts(zoo, tmp_path):
    zoo.registry = load_registry(write_registry(tmp_path, broken_entry("CallsOnlyWhenTraced")))
    request = request_for(zoo, Case(architecture="CallsOnlyWhenTraced", backend="eager"), "dynamo")
    functions = zoo.servers["cpu"].ask(request).footprint.functions
    assert "QuickGELUActivation.forward" in functions["transformers.activations"]


@pytest.mark.slow
def test_no_seeded_edit_changes_a_case_that_is_reused():
    script = Path(__file__).parents[3] / "ci/mutations.py"
    assert subprocess.run([sys.executable, script, "15", "1", "llama"]).returncode == 0


@pytest.mark.usefixtures("same_survey")
@pytest.mark.parametrize(
    ("file", "still_reused"),
    [
        ("models/gpt2/modeling_gpt2.py", REUSABLE - {GPT2}),
        ("models/llama/configuration_llama.py", {GPT2, MISTRAL}),
        ("models/t5/modeling_t5.py", REUSABLE),
        ("cache_utils.py", set()),
    ],
)
def test_an_edit_at_the_top_level_reruns_the_models_that_import_the_file(workspace, file, still_reused):
    with edited(workspace.transformers / file):
        assert workspace.reused() == still_reused


@pytest.mark.usefixtures("same_survey", "reference_versions")
def test_a_module_whose_bytes_changed_is_imported_afresh(workspace):
    path = workspace.transformers / "models/gpt2/modeling_gpt2.py"
    with edited(path, "# A comment.\n" + path.read_text()), workspace.cache(on_first_server=True) as cache:
        assert cache.reuse(case(GPT2))[0].reused
    # GPT-2's forward builds its docstring from that of its output, in a module that itself still imports.
    path, start = workspace.transformers / "modeling_outputs.py", "class CausalLMOutputWithCrossAttentions"
    before, _, after = path.read_text().partition(start)
    emptied = re.sub(r'""".*?"""', '"""What it returns."""', after, count=1, flags=re.DOTALL)
    shutil.copytree(workspace.folder / "store", workspace.folder / "prose", symlinks=True)
    with edited(path, before + start + emptied), workspace.cache(store="prose") as cache:
        assert cache.reuse(case(LLAMA))[0].reused
        assert cache.reuse(case(GPT2)) == "an edited module no longer imports"
        assert cache.run_case(case(GPT2))[1].status == "harness error"


def test_a_change_to_the_compilers_state_around_the_decode_step_is_compiled_again(workspace, warm_store):
    traced, path = Case(architecture=LLAMA, backend="eager"), workspace.transformers / "generation/utils.py"
    step = "outputs = model_forward(**model_inputs, return_dict=True)"
    warm_store(workspace.folder / "traced")
    with workspace.cache(store="traced", on_first_server=True) as cache:
        assert cache.run_case(traced)[0].outcome == "pass"
    eager_step = "outputs = torch.compiler.set_stance('force_eager')(model_forward)(**model_inputs, return_dict=True)"
    with edited(path, path.read_text().replace(step, eager_step)), workspace.cache(store="traced") as cache:
        assert cache.reuse(traced) == "GenerationMixin._prefill changed"
        assert cache.run_case(traced)[0].failure.symptom == "no_graph"


def test_a_file_written_again_with_the_same_content_is_no_change(workspace):
    path = workspace.transformers / "cache_utils.py"
    with edited(path, path.read_text()):
        assert workspace.reused() == REUSABLE


def test_an_entry_reruns_its_own_cases(workspace, tmp_path):
    registry = load_registry(write_registry(tmp_path, ENTRIES.replace("layers = 1", "layers = 2", 1)))
    assert workspace.reused(registry=registry) == {LLAMA, GPT2, MISTRAL}


def test_a_new_reason_reruns_nothing(workspace, tmp_path):
    registry = load_registry(write_registry(tmp_path, ENTRIES.replace("Planted.", "Reworded.")))
    assert workspace.reused(registry=registry) == REUSABLE


@pytest.mark.parametrize("options", [{"limits": Limits(seconds=5)}, {"takes_shortcuts": True}])
def test_other_options_rerun_all(workspace, options):
    assert workspace.reused(**options) == set()


def test_versions_variables_and_the_harness_are_part_of_the_installation(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "compilezoo")
    (tmp_path / "compilezoo.py").write_text("")
    seen = [Sources().installation]
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", "/elsewhere")
    assert Sources().installation == seen[0]
    for change in (
        lambda: monkeypatch.setenv("TORCHINDUCTOR_FREEZING", "1"),
        (tmp_path / "numpy-99.0.dist-info").mkdir,
        lambda: (tmp_path / "compilezoo.py").write_text("edited = True"),
    ):
        change()
        seen.append(Sources().installation)
    assert len(set(seen)) == len(seen)


def test_a_module_that_appears_or_is_edited_during_the_run_is_noticed(monkeypatch, tmp_path):
    (tmp_path / "some_package").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    imports = Imports(modules=["some_package", "some_package.optional"])
    running = Sources()
    before = running.of(imports)
    assert not running.were_edited(imports)
    (tmp_path / "some_package" / "optional.py").write_text("")
    assert running.were_edited(imports)
    assert Sources().of(imports) != before


@pytest.mark.parametrize("part", ["saved", "baseline"])
def test_a_damaged_store_costs_only_a_rerun(workspace, part):
    for path in (shutil.copytree(workspace.folder / "store", workspace.folder / part, symlinks=True) / part).iterdir():
        path.write_bytes(path.read_bytes()[:20])
    assert workspace.reused(store=part) == set()


def test_resuming_keeps_red_verdicts_but_not_what_a_full_disk_could_cause(workspace):
    with workspace.cache() as cache:
        assert {name for name in NAMES if cache.may_keep(workspace.results[name])} == set(NAMES) - {"Raises"}
    with workspace.cache(limits=Limits(seconds=5)) as cache:
        assert not any(map(cache.may_keep, workspace.results.values()))


def test_a_new_file_that_takes_a_class_over_is_a_change(workspace):
    source = "from ..llama.modeling_llama import LlamaForCausalLM as Base\nclass LlamaForCausalLM(Base): ...\n"
    added = workspace.transformers / "models" / "llama" / "modeling_llama_next.py"
    added.write_text(f'{source}__all__ = ["LlamaForCausalLM"]\n')
    try:
        assert workspace.reused() == {GPT2, MISTRAL}
    finally:
        added.unlink()


def test_resuming_without_the_store_notices_an_edit_to_what_a_model_imports(workspace, tmp_path):
    on_path = workspace.transformers.parent
    (on_path / "own_model.py").write_text("import own_helper\nfrom broken_models import Healthy\n")
    (helper := on_path / "own_helper.py").write_text("SCALE = 1\n")
    entry = broken_entry("Healthy").replace("broken_models", "own_model")
    registry = load_registry(write_registry(tmp_path / "registry", entry))

    with workspace.cache(registry, on_first_server=True) as cache:
        result, _ = cache.run_case(case("Healthy"))
        assert ResultCache(cache.run, Store(tmp_path / "empty")).may_keep(result)
        helper.write_text("SCALE = 2\n")
        assert not ResultCache(cache.run, Store(tmp_path / "also empty")).may_keep(result)


@pytest.mark.slow
def test_kernels_that_inductor_builds_are_no_source(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "inductor"))
    registry = load_registry(write_registry(tmp_path / "registry", broken_entry("Healthy")))
    with Run(registry, RunSettings(takes_shortcuts=True)) as run:
        cache = ResultCache(run, Store(tmp_path / "store"))
        result, _ = cache.run_case(Case(architecture="Healthy", backend="inductor"))
        assert (result.imports.files, cache.may_keep(result), cache.reuse(result)[0].reused) == ([], True, True)
