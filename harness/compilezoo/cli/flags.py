"""`compilezoo flags`."""

import sys

from compilezoo.cli.common import RegistryOption, TreeOption, WriteOption, print_patch
from compilezoo.patching.tree import Tree
from compilezoo.registry.loading import open_registry
from compilezoo.runner.releases import version_in
from compilezoo.terminal import counted, printable, some
from compilezoo.workflows.flags import confirm_by_import, correct_flags

_NAMES_SHOWN = 6


def flags(tree: TreeOption, write: WriteOption = False, registry: RegistryOption = None) -> None:
    """Print or apply the patch that corrects _can_compile_fullgraph in a transformers checkout."""
    loaded = open_registry(registry)
    checkout = Tree.checkout(tree)
    correction = correct_flags(checkout, loaded)
    confirm_by_import(checkout, correction)
    groups = {"now True": correction.raised, "now False": correction.lowered, "given a reason": correction.explained}
    notes = [f"{name}: left as it is: {why}" for name, why in correction.left.items()]
    notes += [f"{len(names)} {title}: {some(names, _NAMES_SHOWN)}" for title, names in groups.items() if names]
    if str(release := version_in(checkout.package)) != (measured_on := loaded.reference_versions.transformers):
        notes.append(f"The flags were measured on transformers {measured_on}, and this is {release}: see `sync`.")
    if write:
        checkout.write()
        notes.append(f"Changed {counted(len(checkout.changed()), 'file')}.")
    else:
        print_patch(checkout.diff())
    print(printable("\n".join(notes) or "The flags need no change."), file=sys.stdout if write else sys.stderr)
