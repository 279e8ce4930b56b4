"""Which edits to a module's text count, and for what."""

import pytest

from compilezoo.runner.outline import outline_of

SOURCE = """
LIMIT = 8
if TYPE_CHECKING:
    import first

class Layer(Base):
    "What it is."
    is_sliding = False

    @property
    def length(self, extra=1):
        "What it gives."
        return self.seen + extra  # why

    def update(self):
        def inner():
            return 2
        return inner()
"""


def changes(old, new):
    assert old in SOURCE
    before, after = (outline_of(text.encode()) for text in (SOURCE, SOURCE.replace(old, new)))
    bodies = {name for name, body in before.bodies.items() if after.bodies.get(name, body) != body}
    return bodies | ({"top level"} if before.top_level != after.top_level else set())


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("# why", "# another"),
        ("it is", "more"),
        ('"What it gives."', ""),
        ("LIMIT", "\n\nLIMIT"),
        ("first", "other"),
    ],
)
def test_comments_docstrings_layout_and_imports_for_types_change_no_code(old, new):
    assert changes(old, new) == set()


@pytest.mark.parametrize(("old", "new", "name"), [("+ extra", "- extra", "Layer.length"), ("2", "3", "Layer.update")])
def test_a_body_counts_for_its_function_alone(old, new, name):
    assert changes(old, new) == {name}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("8", "9"),
        ("False", "True"),
        ("extra=1", "extra=2"),
        ("@property", ""),
        ("(Base)", "(Other)"),
        ("    def update", "    def reset(self): ...\n    def update"),
        ("return inner()", "yield inner()"),
        ("return inner()", "return inner("),
        ("return inner()", "nonlocal absent"),
        ("# why", "# ALL_ATTENTION_FUNCTIONS.get_interface("),
    ],
)
def test_what_acts_without_a_call_counts_for_the_whole_module(old, new):
    assert "top level" in changes(old, new)
