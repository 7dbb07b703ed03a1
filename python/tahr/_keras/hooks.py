"""Keras's callbacks, as one call of fit, evaluate or predict runs them."""

from typing import Any

from .. import _native
from .._links import Mirror
from .._live import LiveModel
from .._nests import leaves
from .._tracing.built_in import is_built_in
from .._tracing.recorder import Phase

# These callbacks run on the first process alone, which then shares what BackupAndRestore has
# restored. Each maps to the attribute that says where it writes, if the processes may differ in it.
_WRITERS = {
    "BackupAndRestore": "",
    "CSVLogger": "filename",
    "ModelCheckpoint": "filepath",
    "ProgbarLogger": "",
    "RemoteMonitor": "",
    "TensorBoard": "log_dir",
}
_TOGETHER = "together"

Role = tuple[str, str] | None


def listed_callbacks(given: Any) -> list[Any]:
    return list(given.callbacks) if hasattr(given, "_progbar") else leaves(given)


def has_callback(live: LiveModel, given: Any, name: str) -> bool:
    kind = getattr(live.keras.callbacks, name)
    return given is not None and any(
        isinstance(callback, kind) for callback in listed_callbacks(given)
    )


def roles_of(live: LiveModel, given: Any) -> list[Role]:
    """For each callback, what the processes must compare before they run it."""

    def role(callback: Any) -> Role:
        if getattr(callback, "needs_all_processes", False):
            return _TOGETHER, type(callback).__name__
        for name, place in _WRITERS.items():
            if isinstance(callback, getattr(live.keras.callbacks, name)):
                return name, str(getattr(callback, place, ""))
        return None

    return [] if hasattr(given, "_progbar") else list(map(role, leaves(given)))


def own_callbacks(given: Any, roles: list[list[Role]], writes_apart: bool) -> Any:
    """The callbacks that this process runs, given every process's roles_of().

    If `writes_apart`, as in Horovod's scripts, a process may write files that no other does.
    """
    rank = _native.rank()

    def runs(role: Role) -> bool:
        if role is None:
            return True
        if role[0] == _TOGETHER:
            return all(role in others for others in roles)
        is_own_file = writes_apart and role[1] and all(role not in lower for lower in roles[:rank])
        return rank == 0 or bool(is_own_file)

    if not roles[rank]:
        return given
    return [each for each, role in zip(leaves(given), roles[rank], strict=True) if runs(role)]


class Hooks:
    def __init__(
        self,
        live: LiveModel,
        mirror: Mirror,
        given: Any,
        verbose: Any,
        steps: int | None,
        epochs: int | None = None,
    ) -> None:
        """`epochs` is for fit, which keeps a History, and has other processes."""
        self.mirror = mirror
        self._live = live
        self._list = given
        self.callbacks: list[Any] = []
        self.bar: Any = None
        self.has_user_code = False
        self._active: list[Any] = []
        if given is None and verbose == 0 and epochs is None:
            return
        kinds = live.keras.callbacks
        if not isinstance(given, kinds.CallbackList):
            verbose = verbose if _native.rank() == 0 else 0
            self._list = kinds.CallbackList(
                leaves(given),
                add_history=epochs is not None,
                add_progbar=verbose != 0,
                model=live.model,
                verbose=1 if verbose == "auto" else verbose,
                epochs=1 if epochs is None else epochs,
                steps=steps,
            )
        # Another thread would see the model's variables while a step changes them.
        self._list._async_train = self._list._async_test = self._list._async_predict = False
        self.callbacks, self.bar = self._list.callbacks, self._list._progbar
        passive = (kinds.History, kinds.ProgbarLogger)
        self._active = [c for c in self.callbacks if type(c) not in passive]
        self.has_user_code = any(
            isinstance(c, kinds.LambdaCallback) or not is_built_in(c) for c in self._active
        )

    def call(self, hook: str, *arguments: Any) -> None:
        if self._list is None:
            return
        if self.has_user_code:
            show_to_user_code(self._live, self.mirror)
        # The other processes wait for this one, however long its callbacks take.
        with _native.Busy():
            getattr(self._list, hook)(*arguments)

    def watch_batches(self, phase: Phase) -> bool:
        """Whether any callback must be called for each batch."""
        if not self._active:
            return False
        base = self._live.keras.callbacks.Callback
        stems = [f"on_{phase}_batch", *(["on_batch"] if phase == "train" else [])]
        return any(
            getattr(getattr(callback, hook), "__func__", None) is not getattr(base, hook)
            for callback in self._active
            for hook in (f"{stem}_{when}" for stem in stems for when in ("begin", "end"))
            if not (is_built_in(callback) and getattr(callback, "save_freq", None) == "epoch")
        )


def show_to_user_code(live: LiveModel, mirror: Mirror) -> None:
    """Updates Keras's variables before user code runs.

    PyTorch gives no notice of a parameter's read.
    """
    if live.framework == "torch":
        for link in mirror.groups[0]:
            link.show()
