"""Every model in compile_registry/, eager against compiled."""

from compilezoo.suite import *  # noqa: F403
