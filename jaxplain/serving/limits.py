"""What a request may ask of the server."""

from collections.abc import Iterable

from jaxplain.basics.errors import JaxplainError
from jaxplain.basics.options import from_text, parse_spec

MOST_BODY_BYTES = 1 << 20
MOST_WAITING = 64  # requests
MOST_REPEATS = 128  # of any option that counts passes
MOST_METHOD_LISTS = 32  # each of which keeps its compiled programs
_REPEATS = ("steps", "samples", "passes", "rounds", "tries", "checked_rounds")
_NAMING_FILES = ("head_mask", "head_weights", "lm_head")
# Each may take an hour on a long text, while every other request waits.
_SLOW_METHODS = ("attention_flow", "beam_search", "iterative_removal", "shapley_sampling")
_REMEDY = "Start the server with this method as a --method, and ask for it as it is written there."


def is_open_to_requests(name: str) -> bool:
    return name not in _SLOW_METHODS


def names_files(options: Iterable[str]) -> bool:
    return not set(options).isdisjoint(_NAMING_FILES)


def check_method(spec: str) -> None:
    """Before it is bound, since that opens the files which its options name."""
    name, options = parse_spec(spec)
    if not is_open_to_requests(name):
        raise JaxplainError(f"{name} is too slow for a request to choose. {_REMEDY}")
    for option, text in options.items():
        if option in _NAMING_FILES:
            raise JaxplainError(f"A request cannot name a file or a model, as {option} does. {_REMEDY}")
        if option in _REPEATS and isinstance(count := from_text(text), int) and count > MOST_REPEATS:
            raise JaxplainError(
                f"The option {option} of {name} is over the limit of {MOST_REPEATS}. {_REMEDY}"
            )
