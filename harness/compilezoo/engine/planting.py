"""A fault that `audit` plants, to show that a scenario can fail."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

Method = Callable[..., Any]


@dataclass
class PlantedFault:
    """`faulty` stands in for a method. It gets this object, on which to note that it struck, and the real method."""

    owner: Any
    method: str
    faulty: Method
    needs_compiler: bool = False
    may_go_unread: bool = False  # it changes what some models never read, so it counts only where the logits change
    struck: bool = False

    @contextmanager
    def planted(self) -> Iterator[None]:
        real = getattr(self.owner, self.method)
        self.struck = False

        @functools.wraps(real)
        def stand_in(*arguments: Any, **keywords: Any) -> Any:
            return self.faulty(self, real, *arguments, **keywords)

        with patch.object(self.owner, self.method, stand_in):
            yield
