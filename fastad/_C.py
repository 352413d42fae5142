"""The private names of torch's that published code catches or tests against."""

from fastad.common.lazy import answer_other_names
from fastad.linalg import LinAlgError as _LinAlgError  # noqa: F401

answer_other_names(__name__)
