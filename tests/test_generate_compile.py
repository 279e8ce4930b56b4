"""The zoo: every architecture, eager against compiled."""

from compilezoo.suite import *  # noqa: F403
