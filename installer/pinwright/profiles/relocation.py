"""A home that has been moved or copied, whose profiles still name the old place."""

from pathlib import Path

from pinwright.config.flags import Config
from pinwright.config.merge import texts_in
from pinwright.profiles.record import State
from pinwright.system import home


def _earlier_home(state: State) -> str | None:
    """Returns the home that a state's downloads were in, if they are now in this one instead."""
    ours = [state.install, state.model_path if state.download else None]
    for path in (Path(path) for path in ours if path):
        for folder in path.parents:
            if folder.name in ("engines", "models") and (home.root() / path.relative_to(folder.parent)).exists():
                return None if folder.parent.resolve() == home.root().resolve() else str(folder.parent)
    return None


def moved(state: State, config: Config) -> dict[str, str]:
    """Maps each path of the profile that is in the earlier home to its place in this one."""
    old = _earlier_home(state)
    if not old:
        return {}
    texts = [*texts_in(config), *texts_in([state.install, state.model_path, state.generated])]
    inside = [text for text in texts if Path(text).is_relative_to(old)]
    return {text: str(home.root() / Path(text).relative_to(old)) for text in inside}
