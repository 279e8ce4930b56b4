"""Registry files and process checks that several test modules use."""

import time
from dataclasses import replace

import psutil

from compilezoo.registry.editing import editing
from compilezoo.results.result import Environment
from compilezoo.workflows.recording import Recording

TRUE = "supports_static_cache = true"


def configure(run, **settings):
    run.settings = replace(run.settings, **settings)


def false(kind, stage):
    return f'supports_static_cache = false\nreason = "Planted."\nfailure = {{ kind = "{kind}", stage = "{stage}" }}'


def broken_entry(name, flag=TRUE):
    return (
        f'[{name}]\nkind = "decoder-only"\n{flag}\nmodule = "broken_models"\nconfig = {{ num_hidden_layers = 1 }}\n\n'
    )


def write_registry(folder, text, name="broken.toml"):
    folder.mkdir(exist_ok=True)
    (folder / name).write_bytes(text.encode())
    return folder


def recorded_pids(scratch, pattern="*.pid"):
    return [int(path.stem) for path in scratch.glob(pattern)]


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.1)


def scenario_entry(name):
    return f'[{name}]\nkind = "decoder-only"\n{TRUE}\nmodule = "scenario_models"\n\n'


def edit_entry(registry, architecture, model_type, change):
    with editing(registry) as edit:
        edit.change_entry(architecture, model_type, change)
        edit.write()


def record_failure(registry, result, explanation):
    environment = Environment(python="3.11", torch="2.13.0", transformers="5.27.1")
    with editing(registry) as edit:
        Recording(edit, [result], environment, [(result.failure, explanation)]).write()
        edit.write()


def record_pass(registry, result, environment):
    with editing(registry) as edit:
        Recording(edit, [result], environment).write()
        edit.write()
